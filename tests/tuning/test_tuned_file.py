"""Which of a tuned file's settings reach which job."""

import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.config.tuned_file import Entry, read_entries, write_entries
from retta.errors import InputError
from tests.conftest import ROOT

FILE = """
methods:
- {with: [method=source], chosen: []}
- {with: [method=tent, scenario=mild], chosen: [lr=0.1]}
- {with: [method=tent, scenario=continual], chosen: [lr=0.2]}
- {with: [method=retta], chosen: [lr=0.3, method.lambda2=2], defaults: [base=deyo, model=pocket_bn]}
- {with: [method=retta, method.ssm=false], chosen: [lr=0.4], defaults: [base=deyo]}
"""
ON_CLEAN = """
selected_on: [none]
methods:
- {with: [method=tent, %s], chosen: [lr=0.1]}
"""


@pytest.fixture
def jobs(tmp_path):
    def composed(words="", text=FILE, encoding="utf-8", composer=None):
        (file := tmp_path / "tuned.yaml").write_text(text, encoding)
        sweep = (composer or Composer()).sweep(parse_axes([f"tuned={file}", *words.split()]))
        return [(job.config["method"]["name"], job.config["lr"]) for job in sweep]

    return composed


@pytest.mark.parametrize(
    ("words", "rates"),
    [
        ("method=tent", [0.1, 0.2]),
        ("method=tent scenario=continual", [0.2]),
        ("method=tent scenario=mild lr=0.5,0.6", [0.5, 0.6]),
        ("method=tent scenario=mild batch_size=64 severity=3 samples=8", [0.1]),
        ("method=tent,retta base=deyo scenario=mild", [0.1, 0.3]),
        ("method=retta", [0.3]),
        ("method=retta method.ssm=false", [0.4]),
        ("method=retta method.estimator=ssm", [0.3]),
    ],
)
def test_a_job_takes_the_settings_of_its_variant_and_scenario(jobs, words, rates):
    with warnings.catch_warnings(action="error"):
        assert [rate for _, rate in jobs(words)] == rates


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_alone_it_runs_every_entry(jobs, encoding):
    names = [name for name, _ in jobs(encoding=encoding)]
    assert names == ["source", "tent", "tent", "retta", "retta"]


def test_a_method_that_the_file_lacks_is_warned_of_if_it_has_settings(jobs):
    with pytest.warns(UserWarning, match="method=retta base=sar keeps its default settings"):
        assert jobs("method=retta base=sar") != [("retta", 0.3)]
    with warnings.catch_warnings(action="error"):
        jobs("method=norm")


def test_a_methods_only_entry_serves_another_model_with_a_warning(jobs):
    with pytest.warns(UserWarning, match="were chosen with model=pocket_bn"):
        assert jobs("method=retta model=pocket_gn") == [("retta", 0.3)]


def test_the_nearest_of_several_entries_is_not_taken(jobs):
    text = FILE.replace("scenario=continual", "scenario=continual, model=pocket_ln")
    with pytest.raises(InputError, match="could take any of them"):
        jobs("method=tent scenario=dirichlet model=pocket_ln transfer=true", text)


@pytest.mark.parametrize(
    ("words", "searched"),
    [
        ("method=retta batch_size=1", "batch_size=64"),
        ("method=retta scenario=continual", "scenario=mild"),
        ("method=retta scenario.order=class_sorted", "scenario.order=shuffled"),
        ("method=tent scenario=mild scenario.batch_size=8", "batch_size=64"),
    ],
)
def test_another_stream_is_refused_unless_asked_for(jobs, words, searched):
    with pytest.raises(InputError, match=f"chosen with {searched}, .* transfer=true"):
        jobs(words)
    with pytest.warns(UserWarning, match=f"chosen with {searched}"):
        assert jobs(f"{words} transfer=true") in ([("retta", 0.3)], [("tent", 0.1)])


def test_a_stream_that_the_sweeps_file_changes_is_refused_too(jobs, tmp_path):
    (tmp_path / "single.yaml").write_text("defaults: [config, _self_]\nbatch_size: 1")
    with pytest.raises(InputError, match="chosen with batch_size=64"):
        jobs("method=retta", composer=Composer("single", str(tmp_path)))


def test_a_job_that_takes_nothing_from_the_file_may_have_any_stream(jobs):
    assert jobs("method=source,tent lr=0.5 batch_size=1 scenario=mild")[1] == ("tent", 0.5)


@pytest.mark.filterwarnings("ignore:The settings in")
@pytest.mark.parametrize(
    ("searched", "words", "is_refused"),
    [
        ("data=pocket", "corruption=[fog,none]", True),
        ("data=pocket", "domain=none", True),
        ("data=pocket", "corruption=fog", False),
        ("data=pocket", "corruption=none oracle=true", False),
        ("data=imagenet_sketch", "", True),
        ("data=imagenet_sketch, data.root=a", "data.root=moved", True),
        ("data=imagenet_sketch, data.root=a", "data=folder data.root=./a corruption=none", True),
        ("data=imagenet_sketch", "data=imagenet_r", False),
        ("data=folder, data.root=a", "data.root=b corruption=none", False),
        ("data=folder, data.root=a, data.list=val.txt", "data.list=t.txt corruption=none", False),
    ],
)
def test_the_clean_inputs_of_the_search_are_scored_only_by_an_oracle(
    jobs, searched, words, is_refused
):
    with pytest.raises(InputError, match="add oracle=true") if is_refused else nullcontext():
        assert jobs(words, ON_CLEAN % searched) == [("tent", 0.1)]


def test_a_setting_that_the_method_has_lost_is_refused(jobs):
    with pytest.raises(InputError, match=r"method\.gone, which method=retta does not take"):
        jobs(text=FILE.replace("lambda2", "gone"))


@pytest.mark.parametrize("text", ["", "lr: 1", "methods: [1]", "methods: [{with: [], chosen: []}]"])
def test_another_file_is_refused(jobs, text):
    with pytest.raises(InputError, match="is not as `retta tune` writes it"):
        jobs(text=text)


@pytest.mark.parametrize("path", sorted(ROOT.glob("results/tuned/*.yaml")), ids=lambda p: p.stem)
def test_a_committed_file_is_written_back_as_it_is(path, tmp_path):
    write_entries(tmp_path / "again.yaml", read_entries(path))
    assert (tmp_path / "again.yaml").read_text() == Path(path).read_text()


@pytest.mark.parametrize(
    ("fixed", "is_replaced"),
    [
        ({"method": "tent"}, True),
        ({"method": "tent", "batch_size": "64", "fuse": "False"}, True),
        ({"method": "tent", "batch_size": "1"}, False),
        ({"method": "tent", "scenario": "continual"}, False),
        ({"method": "tent", "method.entropy": "come"}, False),
        ({"method": "sar"}, False),
    ],
)
def test_a_search_replaces_only_an_earlier_one_of_the_same_thing(fixed, is_replaced):
    usual = {"scenario": "mild", "batch_size": "64"}
    assert Entry(fixed, {}, usual).replaces(Entry({"method": "tent"}, {}, usual)) == is_replaced
