"""When the rules are fused, and what happens if they cannot be. `test_models` has their values."""

import os
import subprocess
import sys
import warnings
from functools import cache, partial

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.fx.experimental.symbolic_shapes import statically_known_true

import retta
from retta.errors import InputError
from retta.score import compiler, fusion, variants
from tests.score.exactness import assert_matches_reference, assert_step_matches, perturbed
from tests.support import record_in, records_in

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
real_compile = torch.compile


def small_resnet(width, groups=2):
    return perturbed(
        nn.Sequential(
            *(nn.Conv2d(3, width, 3), nn.GroupNorm(groups, width), nn.ReLU()),
            *(nn.Conv2d(width, 2 * width, 3), nn.GroupNorm(groups, 2 * width), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
    )


@pytest.mark.slow
def test_one_compilation_serves_every_size():
    def graphs_after(count, side, width, groups):
        model = small_resnet(width, groups)
        x = torch.randn(count, 3, side, side + 1, dtype=torch.float64)
        assert_matches_reference(model, x, model.parameters(), fuse=[True])
        return counters["stats"]["unique_graphs"]

    assert graphs_after(2, 8, 4, 2) == graphs_after(8, 12, 64, 8) == graphs_after(3, 7, 9, 3) > 0


@pytest.mark.slow
def test_a_last_chunk_of_one_input():
    learner = retta.Learner(small_resnet(4), lr=1)
    x = torch.randn(3, 3, 8, 8, dtype=torch.float64)
    assert_step_matches(learner, x, fuse=True)


def test_views_of_any_strides_share_a_variant():
    x = torch.randn(6, 8)
    described = [variants.describe((view,)) for view in (x, x[1:, ::2], x.requires_grad_()[:3])]
    assert len({variant for variant, _ in described}) == 1
    assert all(plain.is_contiguous() and not plain.requires_grad for _, (plain,) in described)
    assert described[1][1][0].equal(x[1:, ::2])
    assert variants.describe((x.T,))[0] != described[0][0]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(variants, "is_gpu", lambda device: True)
    monkeypatch.setattr(compiler, "checked", cache(compiler.checked.__wrapped__))


@pytest.mark.parametrize(
    ("shape", "order", "is_aligned"),
    [
        ((2, 3, 5, 1, 64), (0, 1, 2, 3, 4), True),  # BatchNorm with channels last
        ((2, 3, 16, 1, 24), (0, 1, 2, 3, 4), False),
        ((2, 1, 3136, 32, 2), (0, 3, 4, 2, 1), True),  # GroupNorm's planes
        ((1, 1, 49, 32, 16), (0, 3, 4, 2, 1), False),
        ((5, 768), (0, 1), True),
        ((4096,), (0,), True),
    ],
)
def test_a_gpu_is_tuned_on_an_example_as_large_as_a_layer(as_on_a_gpu, shape, order, is_aligned):
    variant, _ = variants.describe(((None, torch.empty_permuted(shape, order)), 0.5))
    example = variants.example(variant)
    (_, x), _ = example
    long = [size for size in x.shape if size > 1]
    assert variant.is_aligned == is_aligned
    assert variants.describe(example)[0] == variant
    assert 5e6 < x.numel() < 1e7 and len(set(long)) == len(long)


def test_only_aligned_rows_meet_the_code_that_counts_on_them(as_on_a_gpu, compile_with):
    facts = []

    def backend(graph, inputs):
        x = next(
            n.meta["example_value"]
            for n in graph.graph.nodes
            if n.op == "call_function" and n.target is torch.neg
        )
        facts.append(statically_known_true(x.shape[1] % 16 == 0))
        return graph

    compile_with(partial(real_compile, backend=backend, dynamic=True))
    for width in (32, 768, 20, 197, 16):
        x = torch.randn(3, width)
        assert compiler.run_compiled(torch.neg, x).equal(-x)
    assert facts == [True, False]


def test_auto_fuses_on_cuda_and_in_long_runs():
    long = fusion.CPU_BREAK_EVEN
    cases = [("auto", CUDA, 0), ("auto", CPU, long), (True, CPU, 0)]
    assert all(fusion.is_fused(fusion.choose_runner(*case)) for case in cases)
    cases = [("auto", CPU, long - 1), (False, CUDA, long)]
    assert not any(fusion.is_fused(fusion.choose_runner(*case)) for case in cases)
    with pytest.raises(InputError, match="auto, true or false"):
        retta.ReTTA(retta.SAR(retta.Learner(nn.LayerNorm(2))), fuse="yes")


@pytest.fixture
def compile_with(monkeypatch):
    """Puts a stand-in in torch.compile's place, in a process that has compiled nothing yet."""
    monkeypatch.setattr(fusion, "failures", {})
    monkeypatch.setattr(compiler, "checked", cache(compiler.checked.__wrapped__))
    return lambda stand_in: monkeypatch.setattr(torch, "compile", lambda f, **_: stand_in(f))


def faithful(traced):
    return lambda *arguments: (traced(*arguments)[0], True)


def slightly_wrong(traced):
    def compiled(*arguments):
        result = traced(*arguments)[0]
        return torch.utils._pytree.tree_map(lambda x: (1.001 * x).to(x), result), True

    return compiled


def broken(traced):
    raise OSError("No space left on device")


FAULTS = {
    "differs from the eager one": slightly_wrong,
    "No space left on device": broken,
    "switched off": lambda traced: traced,  # as under TORCH_COMPILE_DISABLE=1
}
LINE = "corruption=fog samples=16 batch_size=8"


@pytest.mark.parametrize("cause", FAULTS)
def test_auto_says_why_and_goes_on_eagerly_where_true_fails(compile_with, monkeypatch, cause):
    compile_with(FAULTS[cause])
    monkeypatch.setattr(fusion, "CPU_BREAK_EVEN", 0)
    model, (x, v) = small_resnet(4), torch.randn(2, 2, 3, 8, 8, dtype=torch.float64)
    with warnings.catch_warnings(record=True, action="always") as caught:
        losses = [retta.score_matching(model, x, v, fuse) for fuse in ("auto", "auto", False)]
    (warning,) = (str(each.message) for each in caught if "fused" in str(each.message))
    assert cause in warning and "\n" not in warning
    assert losses[0].equal(losses[2]) and losses[1].equal(losses[2])
    with pytest.raises(InputError, match=cause):
        retta.score_matching(model, x, v, fuse=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cannot be fused")
def test_a_run_that_cannot_fuse_records_that_or_stops_before_any_work(
    cli, compile_with, monkeypatch
):
    compile_with(broken)
    monkeypatch.setattr(fusion, "CPU_BREAK_EVEN", 0)
    cli(f"{LINE} output=auto")
    cli(f"{LINE} fuse=false output=eager")
    assert record_in("auto")["fused"] is False
    assert record_in("auto")["hashes"] == record_in("eager")["hashes"]
    assert "No space" in cli(f"{LINE} method=deyo,retta fuse=true output=true", status=2).err
    assert not records_in("true")


@pytest.mark.slow
def test_the_record_says_what_ran_and_the_folder_does_not(cli, compile_with, monkeypatch):
    compile_with(faithful)
    monkeypatch.setattr(fusion, "CPU_BREAK_EVEN", 2 * 16 * 3 * 32 * 32)
    cli(f"{LINE} output=short")
    cli(f"{LINE} corruption=[fog,snow] output=long")
    cli(f"{LINE} method=deyo,retta fuse=true output=true")
    fused = {name: [r["fused"] for r in records_in(name)] for name in ("short", "long", "true")}
    assert fused == {"short": [False], "long": [True, True], "true": [False, True]}
    assert "not run again" in cli(f"{LINE} fuse=true output=short").err
    assert "auto, true or false" in cli("fuse=maybe", status=2).err


@pytest.mark.slow
def test_without_a_compiler(tmp_path):
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "retta", *LINE.split(), "fuse=true"]
    ended = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "C++ compiler" in ended.stderr and "Traceback" not in ended.stderr


def test_what_dynamo_compiles_again_meets_the_example_first_and_is_checked(compile_with):
    lengths = []

    def wrong_under_autocast(graph, inputs):
        lengths.append(next(len(x) for x in inputs if isinstance(x, torch.Tensor)))
        factor = 1.001 if torch.is_autocast_enabled("cpu") else 1
        return lambda *arguments: [factor * y for y in graph(*arguments)]

    compile_with(partial(real_compile, backend=wrong_under_autocast, dynamic=True))
    x = torch.randn(5)
    assert compiler.run_compiled(torch.neg, x).equal(-x)
    with torch.autocast("cpu"), pytest.raises(compiler.FusionError, match="differs"):
        compiler.run_compiled(torch.neg, x)
    assert lengths[0] == lengths[1] > 1000
