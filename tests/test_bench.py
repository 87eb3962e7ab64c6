"""That the benchmark runs and compares like with like. Its figures are never asserted."""

import json
from pathlib import Path

import pytest
import torch

from retta.bench import compare
from retta.bench.contenders import BASELINES, build_method, fixed_share_learner
from retta.bench.setting import Setting

SETTING = Setting("pocket_bn", "pocket_bn", ["layer4"], 8, "cpu", "fp32", kept=0.25, repeats=1)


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


def test_single_precision_is_close_to_double():
    assert 0 < compare._measure(SETTING, "gradient_error")["ssm_gradient_error"] < 1e-2


def test_the_command_gives_a_table_and_json(cli):
    out = cli("bench --model pocket_ln --only jets entropy --repeats 1 --json out.json").out
    figures = json.loads(Path("out.json").read_text())
    ((label, ratio),) = figures["ratios"].items()
    jets, entropy = (each["seconds"] for each in figures["contenders"].values())
    assert ratio == jets / entropy
    assert label in out
