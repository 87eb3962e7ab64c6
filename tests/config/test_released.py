"""Every built-in option and sweep resolves as it did in the release. Never regenerate the file.

released.json has each command's jobs, as flat settings without nulls. A job is written as how many
jobs back a similar one stands, and how it differs from that. `settings` is a digest of what a
cell's identity takes from it.
"""

import json
from functools import cache
from pathlib import Path

import pytest

from retta.config.composer import ROOT, Composer
from retta.config.method_nodes import classes_of, method_settings
from retta.config.settings import deciding_settings
from retta.config.trees import leaves, omit
from retta.data.listing import FileLists
from retta.system.hashing import digest

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
QUICK = ("base=eata", "method=cotta", "method=rdumb", "-cn table6", "-cn pacs")
# CHANGELOG.md gives these overrides for the paper's sweeps as they were.
PAPERS_SWEEPS = ("table", "appendix", "lambda2", "projections")
AS_RELEASED = ["precision=fp32", "seed=0,1,2"]
# And this one for the commands that left the sign of score matching to the default.
OLD_SIGN = ["method.estimator=ssm"]
SWEEPS_OF_THE_DEFAULT_SIGN = ("table5", "clip_variants")
# With launcher=slurm, the device now follows from the request for GPUs, which is made later.
CHANGED = {"launcher=slurm": ["device"]}

# CHANGELOG.md names the rows that are gone. Each sweep keeps so many of its first jobs.
SHORTENED = {"-cn cifar10": 102, "-cn pacs": 30}
REMOVED = ("-cn group_norm_collapse", "-cn group_norm_ssm", "-cn ssm_follow_up")


@cache
def released_jobs():
    jobs, by_command = [{}], {}
    for command, differences in RELEASED.items():
        for back, changes in differences:
            jobs.append(without_none(jobs[-back] | changes))
        by_command[command] = jobs[-len(differences) :]
    return by_command


def without_none(flat):
    return {key: value for key, value in flat.items() if value not in (None, {})}


def as_pinned(config):
    method = method_settings(config["method"], classes_of(config["method"]))
    settings = without_none(leaves(deciding_settings(config, method, FileLists())))
    return leaves(config) | {
        "corruption": ",".join(config["corruption"]),
        "settings": digest(settings)[:6],
    }


@pytest.mark.parametrize(
    "command",
    [
        line if line in QUICK or "learner" in line else pytest.param(line, marks=pytest.mark.slow)
        for line in RELEASED
        if line not in REMOVED
    ],
)
@pytest.mark.filterwarnings("ignore:The settings in")
def test_a_command_has_the_jobs_that_it_had(command, monkeypatch):
    monkeypatch.chdir(ROOT)  # where the sweeps' tuned files are
    monkeypatch.delenv("RETTA_DEVICE")
    overrides, name = command.split(), None
    if overrides[0] == "-cn":
        _, name, *overrides = overrides
        overrides += AS_RELEASED if name.startswith(PAPERS_SWEEPS) else []
    scores = any(job.get("method.ssm") for job in released_jobs()[command])
    if scores and name in (None, *SWEEPS_OF_THE_DEFAULT_SIGN):
        overrides += OLD_SIGN
    composer = Composer(name)
    jobs = composer.sweep(composer.grid(overrides))
    for job, released in zip(jobs, released_jobs()[command][: SHORTENED.get(command)], strict=True):
        unread = [] if job.config["base"] else [key for key in released if key.startswith("base.")]
        expected, found = (
            omit(released, [*unread, *CHANGED.get(command, ())]),
            as_pinned(job.config),
        )
        assert {key: found.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("words", "estimator"),
    [
        ("model=resnet50_bn", "eq15"),
        ("data=amazon_books model.checkpoint=x", "ssm"),
        ("method.ssm=false", "ssm"),  # so that released cells without the term are reused
    ],
)
def test_only_score_matching_on_images_takes_the_new_sign(words, estimator):
    composer = Composer()
    (job,) = composer.sweep(composer.grid(words.split()))
    assert job.config["method"]["estimator"] == estimator
