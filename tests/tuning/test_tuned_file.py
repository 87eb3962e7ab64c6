"""Which of a tuned file's settings reach which job."""

from functools import cache

import pytest

from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.errors import InputError

FILE = """
methods:
- {with: [method=source, model=pocket_gn], chosen: []}
- {with: [method=tent, model=pocket_gn, scenario=mild], chosen: [lr=0.1]}
- {with: [method=tent, model=pocket_gn, scenario=continual], chosen: [lr=0.2]}
- {with: [method=retta, model=pocket_gn], chosen: [lr=0.3, method.lambda2=2], defaults: [base=deyo]}
- {with: [method=retta, model=pocket_gn, method.ssm=false], chosen: [lr=0.4], defaults: [base=deyo]}
"""
composer = cache(Composer)


@pytest.fixture
def jobs(tmp_path):
    def composed(words="", text=FILE, encoding="utf-8"):
        (file := tmp_path / f"{hash((text, encoding))}.yaml").write_text(text, encoding)
        sweep = composer().sweep(parse_axes([f"tuned={file}", *words.split()]))
        return [(job.config["method"]["name"], job.config["lr"]) for job in sweep]

    return composed


@pytest.mark.parametrize(
    ("words", "rates"),
    [
        ("method=tent", [0.1, 0.2]),
        ("method=tent scenario=continual", [0.2]),
        ("method=tent scenario=mild lr=0.5,0.6", [0.5, 0.6]),
        ("method=tent,retta base=deyo scenario=mild", [0.1, 0.3]),
        ("method=retta", [0.3]),
        ("method=retta method.ssm=false", [0.4]),
        ("method=retta method.estimator=eq15", [0.3]),
    ],
)
def test_a_job_takes_the_settings_of_its_variant_and_scenario(jobs, words, rates):
    assert [rate for _, rate in jobs(words)] == rates


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_alone_it_runs_every_entry(jobs, encoding):
    names = [name for name, _ in jobs(encoding=encoding)]
    assert names == ["source", "tent", "tent", "retta", "retta"]


def test_what_was_not_tuned_is_said(jobs):
    with pytest.warns(UserWarning, match="method=retta base=sar keeps its default settings"):
        assert jobs("method=retta base=sar") != [("retta", 0.3)]
    with pytest.warns(UserWarning, match="were chosen with model=pocket_gn"):
        assert jobs("method=retta model=pocket_ln") == [("retta", 0.3)]
    with pytest.raises(InputError, match="for scenario=mild, scenario=continual"):
        jobs("method=tent scenario=dirichlet")


def test_a_setting_that_the_method_has_lost_is_refused(jobs):
    with pytest.raises(InputError, match=r"method\.gone, which method=retta no longer has"):
        jobs(text=FILE.replace("lambda2", "gone"))


@pytest.mark.parametrize("text", ["", "lr: 1", "methods: [1]", "methods: [{with: [], chosen: []}]"])
def test_another_file_is_refused(jobs, text):
    with pytest.raises(InputError, match="is not as `retta tune` writes it"):
        jobs(text=text)
