"""A setting takes effect, or the command says that it has none."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.config.builder import Builder
from retta.config.command import parse_command
from retta.config.experiments import Experiments
from retta.config.objects import UserObjects
from retta.errors import Complaints
from retta.runs.resources import Resources
from retta.sweep import planned
from tests.support import records_in, user_modules, write_garments

SMALL = "corruption=fog samples=8 batch_size=4 output=out"


@pytest.fixture(scope="module")
def builder():
    return Builder(Resources())


@pytest.fixture
def unused(cli, builder):
    """The settings that a command says have no effect, with the reasons."""

    def warn(line):
        command = parse_command(line.split())
        wanted = Experiments(command, UserObjects(), builder)
        with Complaints() as complaints:
            experiments = wanted.build(complaints)
        wanted.warn_of_unused(command.axes, experiments, {})

    return lambda line: reasons_from(warn, line)


def reasons_from(call, *words, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*words, **keywords)
    found = (re.fullmatch(r"(.*) has no effect: (.*)", str(each.message)) for each in caught)
    return {match[1]: match[2] for match in found if match}


@pytest.mark.parametrize(
    ("others", "word", "reason"),
    [
        ("method=tent", "model.lr=0.1", "Set it as lr="),
        ("method=filter lr=0.2", "model.lr=0.1", "Set it as lr="),
        ("method=tent", "model.top_layers=[layer3]", "method.learner.frozen"),
        ("method=tent", "+scenario.imbalance=10", "scenario=label_shift"),
        ("method=tent", "fuse=true", "score matching"),
        ("method=tent", "precision=tf32", "CPU"),
        ("method=tent", "hydra/sweeper=basic", "only to compose"),
        ("method=tent", "+hydra.sweeper.params.seed=1", "only to compose"),
        ("method=tent", "hydra.run.dir=here", "output=DIR"),
        ("method=tent", "rows=[a]", "-cn"),
        ("method=tent", "estimate=false", "dry_run"),
        ("method=tent", "held_out=[fog]", "natural domains"),
        ("method=tent corruption=none", "severity=3", "strength"),
        ("method=source,norm,lame", "lr=0.1", "no gradient step"),
        ("method=source", "model.lr=0.1", "no gradient step"),
        ("method=source", "+method.learner.frozen=[layer4]", "no gradient step"),
        ("method=source", "method.learner.steps=2", "no gradient step"),
        ("", "method.chunk=4", "BatchNorm"),
        ("", "method.ssm_fraction=0.5", "match_norm"),
        ("method.ssm=false", "method.estimator=eq15", "method.ssm=false"),
        ("method.ssm=false", "fuse=false", "method.ssm=false"),
        ("method.tcc=false", "method.lambda2=2", "method.tcc=false"),
        ("method=roid", "method.window=8", "batch_size=1"),
        ("base=roid", "base.window=8", "batch_size=1"),
        ("model=resnet50_gn pocket=true method=tent", "model.normalization=native", "pocket=true"),
    ],
)
def test_an_unused_setting_is_named_with_its_reason(unused, others, word, reason):
    reasons = unused(f"{word} {others}")
    assert list(reasons) == [word.lstrip("+").partition("=")[0]]
    assert reason in next(iter(reasons.values()))


@pytest.mark.parametrize(
    "line",
    [
        "method=filter model.lr=1e-3",
        "method=tent,filter model.lr=0.1",
        "method=sar model.tuned.sar.lr=${model.lr} model.lr=0.1 batch_size=1",
        "method=tent model.tuned.tent.lr=0.1 seed=0 samples=8 workers=0 severity=5",
        "method=source,tent lr=0.1 corruption=none,fog severity=3",
        "model.top_layers=[layer3] base.plpd_threshold=0.1 fuse=false base=deyo",
        "model=pocket_bn,pocket_gn method.chunk=4 pocket=true",
        "method=tent scenario.order=label_shift scenario.imbalance=10 scenario.batch_size=8",
        "method=tent launcher=slurm launcher.cpus=2 launcher.gpus=0 hydra.launcher.nodes=1",
        "-cn table4 pocket=true seed=0 method=retta base=sar",
    ],
)
def test_nothing_is_said_of_a_setting_that_acts_on_some_job(unused, line):
    assert unused(line) == {}


def test_a_repeated_key_counts(unused):
    assert list(unused("method=sar method=tent seed=1 seed=1")) == ["method=sar"]


def test_the_data_that_pocket_replaces_and_the_severity_of_natural_domains(unused):
    line = "data=imagenet_c data.root=x pocket=true method=tent"
    assert list(unused(line)) == ["data.root"]
    write_garments(Path("tree/art"), 2)
    line = "data=domains data.root=tree model=pocket_bn method=tent corruption=none"
    assert list(unused(f"{line} severity=1")) == ["severity"]


def test_the_users_own_sweep_file_is_checked_too(unused):
    Path("mine.yaml").write_text(
        "defaults: [config, _self_]\nrows: [method=tent method.entrpy=come base=sar seed=1]"
    )
    assert list(unused("--config-dir . -cn mine")) == ["method.entrpy", "base"]


def test_settings_that_an_object_or_the_caller_makes_unused(cli):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    objects = {
        "model": model,
        "data": TensorDataset(torch.randn(6, 4), torch.arange(6) % 2),
        "order": lambda labels, rng: [0],
        "schedule": lambda domains: [domains],
    }
    idle = ["scenario.order=listed", "fuse=false", "save_predictions=true"]
    acting = ["scenario=continual", "lr=0.1", "model.top_layers=[]", "model.name=net"]
    reasons = reasons_from(retta.evaluate, *idle, *acting, **objects, method=retta.SAR)
    keys = [word.partition("=")[0] for word in idle]
    assert list(reasons) == keys
    words = "method=tent", "batch_size=8", "seed=1", "samples=8", "device=cpu"
    assert list(reasons_from(retta.make_method, model, *words)) == ["samples", "device"]


def test_source_runs_once_whatever_the_rate(cli):
    ran = cli(f"-m method=source,tent lr=1e-4,1e-3 {SMALL}")
    assert [record["method"] for record in records_in("out")] == ["source", "tent", "tent"]
    assert re.findall(r"^(?:Source|Tent)(?: lr=\S+)?", ran.out, re.MULTILINE) == [
        *("Source", "Tent lr=0.0001", "Tent lr=0.001")
    ]
    again = cli(f"method=source seed=0,1 {SMALL}")
    assert again.err.count("scored") == 1
    assert len(re.findall("^Source", again.out, re.MULTILINE)) == 1


def test_each_row_has_the_episodes_that_do_its_work(cli):
    command = parse_command(SMALL.split())
    rows = [{"method": [name], "lr": [rate]} for name in ("source", "tent") for rate in "12"]
    with planned(command._replace(composer=command.composer.with_rows(rows))) as sweep:
        source, slow, fast = sweep.episodes
        assert sweep.episodes_by_row == [[source], [source], [slow], [fast]]


RATE_IN_A_HELPER = """
import torch, retta

def shifted(learner, logits):
    return logits + learner.lr * torch.arange(10.0)

class Mine(retta.Tent):
    def step(self, inputs):
        with torch.no_grad():
            return shifted(self.learner, self.learner.predict(inputs))
"""


@pytest.mark.filterwarnings("error:lr has no effect")
def test_a_method_that_reads_the_rate_in_a_helper_runs_at_each_rate(cli, tmp_path):
    line = "method=mine.Mine +method.learner.adapt=none corruption=fog samples=32 batch_size=16"
    with user_modules(tmp_path) as write:
        write(mine=RATE_IN_A_HELPER)
        cli(f"{line} lr=0.001,100 output=out")
    found = {record["settings"]["lr"]: record["accuracy"] for record in records_in("out")}
    assert found == pytest.approx({0.001: 46.9, 100: 15.6}, abs=0.05)


@dataclass(frozen=True)
class Silent(retta.Method):
    learner: retta.Learner

    def step(self, inputs):
        return self.learner.predict(inputs)


class Declared(Silent):
    uses_lr = False


class Heir(retta.Source):
    pass


def test_only_a_class_that_declares_it_runs_at_one_rate(cli):
    methods = {"silent": Silent, "declared": lambda learner: Declared(learner), "heir": Heir}
    words = [*SMALL.split(), "lr=0.1,0.2", "+method.learner.adapt=none"]
    counts = retta.evaluate(*words, method=methods)["method"].value_counts()
    assert counts.to_dict() == {"silent": 2, "declared": 1, "heir": 2}
