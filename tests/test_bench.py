"""That the benchmark runs and compares like with like. Its figures are never asserted."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch

from retta.diagnostics.bench import compare, counts, host
from retta.diagnostics.bench.cases import BASELINES, LATER, build_method, fixed_share_learner
from retta.diagnostics.bench.setting import Setting
from retta.score.fusion import Fused
from retta.score.rules.activations import _rectified
from tests.conftest import ROOT

SETTING = Setting("pocket_bn", "pocket_bn", ["layer4"], 8, "cpu", "fp32", 0.25, 1, fuse=False)


@pytest.mark.parametrize(
    ("name", "passes"), [("tent", (8, 8)), ("eata", (8, 2)), ("deyo", (10, 2)), ("retta", (12, 6))]
)
def test_random_weights_keep_the_asked_share(name, passes):
    learner = fixed_share_learner(SETTING, SETTING.network()[0], name)
    build_method(name, learner)(torch.randn(8, 3, 32, 32))
    assert (learner.counts["forward"], learner.counts["backward"], learner.counts["updates"]) == (
        *passes,
        1,
    )


@pytest.mark.parametrize("name", ["entropy", "nested", "run", *(f"plain_{n}" for n in BASELINES)])
def test_each_contender_runs(name):
    assert compare._measure(SETTING, name).keys() >= {"images_per_second", "peak_bytes"}


@pytest.mark.parametrize("name", [*LATER, *(f"plain_{name}" for name in LATER)])
def test_each_later_method_and_its_plain_loop_run(name):
    setting = replace(SETTING, architecture="pocket_ln", top_layers=[], batch_size=2, repeats=0)
    assert "seconds" in compare._measure(setting if "foa" in name else SETTING, name)


def test_single_precision_is_close_to_double():
    assert 0 < compare._measure(SETTING, "gradient_error")["ssm_gradient_error"] < 1e-2


@pytest.mark.slow
def test_the_command_gives_a_table_and_json(cli):
    line = "bench --model pocket_ln --only jets entropy --repeats 1 --device cpu --fuse false"
    out = cli(f"{line} --json out.json").out
    figures = json.loads(Path("out.json").read_text())
    ((label, ratio),) = figures["ratios"].items()
    jets, entropy = (each["seconds"] for each in figures["contenders"].values())
    assert ratio == jets / entropy
    assert label in out


def test_counts_leave_out_views_and_the_bytes_of_matrix_products():
    x = torch.empty(10, 10, device="meta")
    counted = counts.count(lambda: (x.T + x).view(10, 10, 1).squeeze(2) @ x)
    assert counted == {"kernels": 2, "elementwise_bytes": 3 * 400, "tensor_bytes": 2 * 400}


def test_a_fused_function_counts_as_its_compiled_kernels():
    """Three streams are read and three written, with a byte for the gate, in one loop."""
    x = torch.empty(3, 1000, device="meta").unbind()
    counted = counts.count(lambda: Fused(x[0].device, required=True)(_rectified, x))
    assert counted == {"kernels": 1, "elementwise_bytes": 25_000, "tensor_bytes": 13_000}


def test_any_method_is_timed_and_counted_the_users_too(cli, monkeypatch):
    monkeypatch.setattr(compare, "_apart", lambda function, *arguments: function(*arguments))
    line = "bench --model pocket_gn --device cpu --fuse false --repeats 1 --json out.json"
    line += " --rounds 2"
    cli(f"{line} --config-dir {ROOT / 'docs/example'} base=sar --method confident retta")
    figures = json.loads(Path("out.json").read_text())
    assert list(figures["contenders"]) == list(figures["counts"]) == ["confident", "retta"]
    assert len(figures["contenders"]["retta"]["all_seconds"]) == 2
    assert 0 < figures["counts"]["confident"]["kernels"] < figures["counts"]["retta"]["kernels"]
    assert "Did you mean 'tent'" in cli(f"{line} --method tnet", status=2).err


@pytest.mark.parametrize("architecture", host.THIN)
def test_a_thin_model_has_the_layers_of_the_real_one(architecture):
    with torch.device("meta"):
        real = timm.create_model(architecture)
        thin = timm.create_model(architecture, **host.THIN[architecture])
    kinds = [[(name, type(m)) for name, m in each.named_modules()] for each in (real, thin)]
    assert kinds[0] == kinds[1]
    assert 30 * sum(p.numel() for p in thin.parameters()) < sum(
        p.numel() for p in real.parameters()
    )


def test_the_hosts_time_is_reported_for_the_papers_models(cli, monkeypatch):
    monkeypatch.setattr(compare, "_apart", lambda function, *arguments: function(*arguments))
    line = "bench --only host --device cpu --fuse false --repeats 0"
    out = cli(f"{line} --model vit_b_ln --json out.json").out
    seconds = json.loads(Path("out.json").read_text())["host_seconds"]
    assert list(seconds) == ["source", *BASELINES, "retta, eager"]
    assert f"{1000 * seconds['retta, eager']:.1f}" in out
    assert "no thin form" in cli(f"{line} --model pocket_bn", status=2).err
