"""That the benchmark compares like with like. Its times are never asserted."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from retta.diagnostics import timing
from retta.diagnostics.bench import counts
from retta.diagnostics.bench.compare import CONTENDERS
from retta.diagnostics.bench.reference_loops import PLAIN_LOOPS
from retta.diagnostics.rig import THIN, Setting, rigged, untrained
from retta.score.fusion import Fused
from tests.conftest import ROOT
from tests.support import slow_but

SETTING = Setting("pocket_bn", 8, "cpu", kept=0.25, repeats=1, fuse=False)


@pytest.fixture(scope="module")
def rig():
    with rigged(SETTING) as rig:
        yield rig


@pytest.mark.parametrize(
    ("name", "passes"), [("tent", (8, 8)), ("eata", (8, 2)), ("deyo", (10, 2)), ("retta", (14, 8))]
)
def test_random_weights_keep_the_asked_share(rig, name, passes):
    learner, step, _ = timing.stepper(rig, CONTENDERS[name])
    step()
    assert (learner.counts["forward"], learner.counts["backward"]) == passes
    assert learner.counts["updates"] == 1


@pytest.mark.parametrize("name", slow_but(PLAIN_LOOPS, *PLAIN_LOOPS.keys() - {"foa"}))
def test_a_plain_loop_passes_as_many_images_as_its_method(rig, name):
    """In the second step at batch size 8, where a bank of 8 is updated at every step."""
    more = ["method.capacity=8", "method.period=8"] if name in ("rotta", "note") else []
    more += ["model=pocket_ln"] if name == "foa" else []

    def images_passed(contender):
        sizes = []

        def note(layer, inputs):
            if isinstance(layer, torch.nn.Conv2d) and layer.in_channels == 3:
                sizes.append(len(inputs[0]))

        step = timing.stepper(rig, contender._replace(overrides=[*contender.overrides, *more])).step
        step()
        with torch.nn.modules.module.register_module_forward_pre_hook(note):
            step()
        return sum(sizes)

    assert images_passed(CONTENDERS[name]) == images_passed(CONTENDERS[f"plain_{name}"]) >= 8


def test_the_jets_and_nested_autograd_give_one_gradient(rig):
    jets, nested = (
        timing.stepper(rig, CONTENDERS[name], layout=torch.contiguous_format).step()
        for name in ("jets", "nested")
    )
    assert (jets - nested).norm() < 1e-2 * nested.norm()


def test_a_method_that_gathers_inputs_is_timed_up_to_its_update(rig):
    learner, step, period = timing.stepper(rig, CONTENDERS["note"])
    for _ in range(period):
        assert not learner.counts["updates"]
        step()
    assert (period, learner.counts["updates"]) == (8, 1)


def test_a_whole_run_takes_longer_than_its_steps():
    figures = timing.time_run(SETTING, CONTENDERS["deyo"], steps=2)
    assert figures["images"] == 16 and figures["over_steps_alone"] > 1


def test_single_precision_is_close_to_double():
    errors = timing.gradient_error(replace(SETTING, batch_size=2), {"ssm": CONTENDERS["jets"]})
    assert 0 < errors["ssm"] < 1e-2


def test_counts_leave_out_views_and_the_bytes_of_matrix_products():
    x = torch.empty(10, 10, device="meta")
    counted = counts.count(lambda: (x.T + x).view(10, 10, 1).squeeze(2) @ x)
    assert counted == {"kernels": 2, "elementwise_bytes": 3 * 400, "tensor_bytes": 2 * 400}


def _sum_and_product(pair):
    return pair[0] + pair[1], pair[0] * pair[1]


@pytest.mark.slow
def test_a_fused_function_counts_as_its_compiled_kernels():
    """Two streams are read and two written, in one loop."""
    x = torch.empty(2, 1000, device="meta").unbind()
    counted = counts.count(lambda: Fused(x[0].device, required=True)(_sum_and_product, x))
    assert counted == {"kernels": 1, "elementwise_bytes": 16_000, "tensor_bytes": 8_000}


@pytest.mark.parametrize("architecture", THIN)
def test_a_thin_model_has_the_layers_of_the_real_one(architecture):
    with torch.device("meta"):
        real, thin = (untrained(architecture, thin=thin).network for thin in (False, True))
    kinds = [[(name, type(m)) for name, m in each.named_modules()] for each in (real, thin)]
    assert kinds[0] == kinds[1]
    sizes = [sum(parameter.numel() for parameter in each.parameters()) for each in (real, thin)]
    assert sizes[0] > 30 * sizes[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method tnet", "Did you mean 'tent'"),
        ("--model resnt50", "Did you mean 'resnet50'"),
        ("--model pocket_bn --only host", "no thin form"),
        ("--only jest", "Did you mean 'jets'"),
        ("seed=1", "only a method's settings"),
        ("--json prior.json method.prior=prior.json", "holds something else"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, words, message):
    Path("prior.json").write_text("[0.5, 0.5]")
    err = cli(f"bench {words}", status=2).err
    assert message in err and "Measuring" not in err


@pytest.mark.slow
def test_the_command_times_and_counts_any_method_the_users_too(cli):
    line = "bench --model pocket_gn --device cpu --fuse false --repeats 1 --json out.json"
    line += f" --rounds 2 --config-dir {ROOT / 'docs/example'} base=sar"
    out = cli(f"{line} --method confident retta --only deyo counts").out
    figures = json.loads(Path("out.json").read_text())
    times, counted = figures["contenders"], figures["counts"]
    assert list(times) == ["deyo", "confident", "retta"] and list(counted) == ["confident", "retta"]
    assert len(times["retta"]["all_seconds"]) == 2
    assert 0 < counted["confident"]["kernels"] < counted["retta"]["kernels"]
    ((label, ratio),) = figures["ratios"].items()
    assert ratio == times["retta"]["seconds"] / times["deyo"]["seconds"] and label in out


@pytest.mark.slow
def test_the_hosts_time_is_reported_for_the_papers_models(cli):
    line = "bench --only host --device cpu --fuse false --repeats 0 --model vit_b_ln"
    out = cli(f"{line} --json out.json").out
    seconds = json.loads(Path("out.json").read_text())["host_seconds"]
    assert list(seconds) == ["source", "tent", "eata", "sar", "deyo", "retta, eager"]
    assert f"{1000 * seconds['retta, eager']:.1f}" in out
