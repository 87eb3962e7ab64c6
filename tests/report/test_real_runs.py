"""From a real run to what its table says."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import retta

pytestmark = pytest.mark.filterwarnings("ignore:.*chance", "ignore:.*guessing")


class Tipping(retta.Method):
    """Its first update makes the last layer prefer class 0, whatever the input."""

    def __init__(self, learner):
        self.learner = learner

    def step(self, inputs):
        logits = self.learner.predict(inputs)
        if self.learner.counts["steps"] == 0:
            self.learner.descend(self.learner.gradient(-1e7 * logits[:, 0].mean(), len(inputs)))
        return logits


def one_hots(bias=0):
    """A large enough bias hides the class from all but batch statistics."""
    labels = torch.arange(160) % 4
    return TensorDataset(2 * torch.eye(4)[labels] + bias * torch.eye(4)[0], labels)


def run(*words, model=None, data=None, **options):
    model = model or nn.Sequential(nn.LayerNorm(4))
    return retta.evaluate("batch_size=32", *words, model=model, data=data or one_hots(), **options)


def test_a_collapse_is_flagged_in_the_domains_that_inherit_it_too():
    with pytest.warns(UserWarning, match="collapsed: adaptation narrowed"):
        frame = run("scenario=continual", method=Tipping, data={"a": one_hots(), "b": one_hots()})
    assert frame[["collapsed", "constant"]].values.tolist() == [[True, False]] * 2
    assert frame["accuracy"][1] == 25  # so asking the unadapted model left the adapted one alone


def test_a_domain_that_gets_one_class_without_adaptation_is_no_collapse():
    data = {"easy": one_hots(), "hard": one_hots(9)}
    with pytest.warns(UserWarning, match="on hard predicts one class"):
        frame = run("method=source,tent", "scenario=continual", data=data)
    assert frame["constant"].tolist() == [False, True] * 2 and not frame["collapsed"].any()


def test_a_collapse_from_what_batch_statistics_had_mended_is_flagged():
    with pytest.warns(UserWarning, match="collapsed|one class"):
        model = nn.Sequential(nn.BatchNorm1d(4))
        frame = run("method=source,norm", method=Tipping, model=model, data=one_hots(9))
    assert frame[["constant", "collapsed"]].values.tolist() == [
        *([True, False], [False, False], [False, True])
    ]


def test_filters_that_keep_nothing_and_a_changed_rate_reach_the_table(cli):
    line = "method=source,sar method.entropy_threshold=1e-9 lr=0.5"
    with pytest.warns(UserWarning, match="sar on fog updated in 0% of its steps"):
        out = cli(f"-m {line} corruption=fog samples=16 batch_size=8").out
    assert "SAR (§ 0% of steps updated)" in out and "Source (" not in out
    assert "The learning rate was changed: SAR with lr=0.5 (default 0.0075)." in out


def test_steps_that_are_not_finite_reach_the_frame():
    data = TensorDataset(2 * torch.eye(4).repeat(16, 1), torch.arange(64) % 4)
    data.tensors[0][5] = torch.inf
    with pytest.warns(UserWarning, match="50% of its steps, and 1 were not finite"):
        frame = run("method=tent", data=data)
    assert frame["updated_share"].item() == 0.5 and "rate" not in frame["notes"].item()


def test_data_is_told_apart_by_content_and_skipped_images_are_noted(cli):
    for shade, root in enumerate("ab"):
        for label in range(10):
            Path(root, str(label)).mkdir(parents=True)
            Image.new("RGB", (32, 32), (shade, label, 0)).save(f"{root}/{label}/0.bmp")
    shutil.copytree("a", "copy")
    line = "data=folder method=source output=out"
    for root, corruption in (("a", "fog"), ("b", "contrast"), ("copy", "pixelate")):
        cli(f"{line} data.root={root} corruption={corruption}")
    contents = retta.load_results("out").set_index("domain")["contents"]
    assert contents["fog"] == contents["pixelate"] != contents["contrast"]
    Path("a/3/0.bmp").write_bytes(b"BM")
    with pytest.warns(UserWarning, match="Skipped"):
        out = cli(f"{line} data.root=a corruption=fog skip_damaged=true").out
    assert "1 damaged file was skipped" in out and "Source on fog" in out
