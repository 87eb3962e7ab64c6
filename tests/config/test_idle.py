"""A setting takes effect, or the command says that it has none."""

import importlib
import re
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.config import command
from retta.config.composer import Composer
from retta.config.overrides import MOST_JOBS
from retta.runs import cells
from retta.runs.resources import Resources
from retta.sweep import planned
from tests.support import records_in, write_garments

SMALL = "corruption=fog samples=8 batch_size=4 output=out"
composer, resources = cache(Composer), cache(Resources)


@pytest.fixture(autouse=True)
def _one_composer(cli, monkeypatch):
    monkeypatch.setattr(command, "Composer", lambda *own: (Composer if own[1] else composer)(*own))


@pytest.fixture
def idle(monkeypatch):
    """The settings that a command says have no effect. It plans no cell, to be quick."""
    monkeypatch.setattr("retta.sweep.Resources", resources)
    monkeypatch.setattr("retta.sweep.preflight", lambda *_: [])

    def idle(line):
        def plan():
            with planned(command.parse_command([*line.split(), "dry_run=true"])):
                pass

        return said_idle(plan)

    return idle


def said_idle(call, *words, **keywords):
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
        ("method=tent lr=0.2", "method.default_lr=0.1", "Set it as lr="),
        ("method=tent", "model.top_layers=[layer3]", "method.learner.frozen"),
        ("method=tent", "model.tuned.sar.lr=0.1", "from the model"),
        ("method=tent", "+model.tuned.tnet=1", "from the model"),
        ("method=tent", "+scenario.imbalance=10", "scenario=label_shift"),
        ("method=tent", "scenario.wild=true", "DeYO"),
        ("method=tent batch_size=8", "scenario.batch_size=4", "batch_size="),
        ("method=tent", "fuse=true", "Only ReTTA"),
        ("method=tent", "+method.fisher_samples=8", "Fisher"),
        ("method=tent", "precision=tf32", "CPU"),
        ("method=tent", "+model.input.resize=40", "not cut"),
        ("method=tent +seed=2", "seed=1", "another setting"),
        ("method=tent", "hydra/sweeper=basic", "every combination"),
        ("method=tent", "+hydra.sweeper.params.seed=1", "every combination"),
        ("method=tent", "hydra.run.dir=here", "output=DIR"),
        ("method=tent", "hydra.job.chdir=true", "only to compose"),
        ("method=tent", "+launcher.jobs=2", "serial launcher"),
        ("method=tent", "rows=[a]", "-cn"),
        ("method=tent corruption=none", "severity=3", "strength"),
        ("method=tent domain=snow", "corruption.fog=false", "domain="),
        ("method=tent", "corruption.fog=3", "severity="),
        ("method=source,norm,lame", "lr=0.1", "no gradient step"),
        ("method=source", "model.lr=0.1", "no gradient step"),
        ("method=source", "+method.learner.frozen=[layer4]", "no layer"),
        ("", "method.chunk=4", "BatchNorm"),
        ("", "method.ssm_fraction=0.5", "match_norm"),
        ("method.ssm=false", "method.estimator=eq15", "method.ssm=false"),
        ("method.tcc=false", "method.lambda2=2", "method.tcc=false"),
        ("method=roid", "method.window=8", "batch_size=1"),
        ("model=resnet50_gn pocket=true method=tent", "model.normalization=native", "pocket=true"),
        ("launcher=slurm launcher.wait=false method=tent", "launcher.poll_seconds=1", "wait"),
    ],
)
def test_an_idle_setting_is_named_with_its_reason(idle, others, word, reason):
    said = idle(f"{word} {others}")
    assert list(said) == [word.lstrip("+").partition("=")[0]]
    assert reason in next(iter(said.values()))


@pytest.mark.parametrize(
    "line",
    [
        "method=filter model.lr=1e-3",
        "method=tent,filter model.lr=0.1",
        "method=tent model.tuned.tent.lr=0.1 seed=0 samples=8 workers=0 severity=5",
        "method=source,tent lr=0.1 corruption=none,fog severity=3",
        "model.top_layers=[layer3] base.plpd_threshold=0.1 fuse=false base=deyo",
        "model=pocket_bn,pocket_gn method.chunk=4 pocket=true",
        "method=tent scenario.order=label_shift scenario.imbalance=10 scenario.batch_size=8",
        "method=tent launcher=slurm launcher.cpus=2 launcher.wait=false hydra.launcher.nodes=1",
        "-cn table4 pocket=true seed=0 method=retta base=sar",
    ],
)
def test_nothing_is_said_of_a_setting_that_acts_on_some_job(idle, line):
    assert idle(line) == {}


def test_each_value_in_braces_and_each_repeated_key_counts(idle):
    assert list(idle("method=tent model.tuned={tent:{lr:1},sar:{lr:1}}")) == ["model.tuned.sar.lr"]
    assert list(idle("method=sar method=tent seed=1 seed=1")) == ["method=sar"]


def test_the_data_that_pocket_replaces_and_the_severity_of_natural_domains(idle):
    assert list(idle("data=imagenet_c data.root=x pocket=true method=tent")) == [
        "data",
        "data.root",
    ]
    write_garments(Path("tree/art"), 2)
    line = "data=domains data.root=tree model=pocket_bn method=tent corruption=none"
    assert list(idle(f"{line} severity=1")) == ["severity"]


def test_the_users_own_sweep_file_is_checked_too(idle):
    Path("mine.yaml").write_text(
        "defaults: [config, _self_]\nrows: [method=tent method.entrpy=come base=sar seed=1]"
    )
    assert list(idle("--config-dir . -cn mine")) == ["method.entrpy", "base"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("scenario.imbalance=10", "no effect with this scenario. .* scenario=label_shift"),
        ("launcher.jobs=2", "no effect with this launcher. .* launcher=local"),
        ("base.radius=1", "no effect with this base. .* base=sar"),
        ("method.radius=1 base=sar", "Did you mean 'base.radius'"),
        ("+anything=1", "Unknown setting 'anything'"),
        ("corruption=fog corruption.fog=false", "corruption=none"),
        ("+method.learner.lr=0.1", r"lr is a setting of its own. Write lr=0.1\.$"),
        ("method.base=sar", "base is a node"),
        ("scenario._target_=collections.UserDict", "must give a retta"),
        ("+corruption.fogg=false", "Did you mean 'fog'"),
        ("+model.input.sise=8", "Did you mean 'size'"),
        ("+data.root=x", "this data has no settings"),
        ("+severity=3", "Multiple values"),
        ("seed=range(0,5,0)", "step of 0"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(idle, line, message):
    with pytest.raises(retta.InputError, match=message):
        idle(line)


def test_pocket_takes_the_twin_of_a_model_chosen_without_its_data():
    ((_, config),) = composer(None, None).sweep({"model": ["vit_b_ln"], "pocket": ["true"]})
    assert config["model"]["name"] == "pocket_ln"


def test_a_corruption_can_be_switched_off(cli):
    cli("method=source samples=2 corruption=weather corruption.fog=false output=out")
    assert {record["domain"] for record in records_in("out")} == {"snow", "frost", "brightness"}


def test_settings_that_an_object_or_the_caller_makes_idle(idle):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    data = TensorDataset(torch.randn(6, 4), torch.arange(6) % 2)
    words = ["scenario.order=listed", "scenario.wild=true", "model.input.size=8", "fuse=false"]
    words += ["save_predictions=true"]
    acting = ["scenario=continual", "lr=0.1", "model.top_layers=[]", "model.name=net"]
    live = {
        "model": model,
        "data": data,
        "order": lambda labels, rng: [0],
        "schedule": lambda d: [d],
    }
    said = said_idle(retta.evaluate, *words, *acting, **live, method=retta.SAR)
    keys = [word.partition("=")[0] for word in words]
    assert list(said) == ["The schedule of scenario=continual", *keys]
    words = "method=tent", "batch_size=8", "seed=1", "samples=8", "device=cpu"
    assert list(said_idle(retta.make_method, model, *words)) == ["samples", "device"]


def test_source_runs_once_whatever_the_rate(cli):
    ran = cli(f"-m method=source,tent lr=1e-4,1e-3 {SMALL}")
    assert [record["method"] for record in records_in("out")] == ["source", "tent", "tent"]
    assert re.findall(r"^(?:Source|Tent)(?: lr=\S+)?", ran.out, re.MULTILINE) == [
        *("Source", "Tent lr=0.0001", "Tent lr=0.001")
    ]
    again = cli(f"method=source seed=0,1 {SMALL}")
    assert again.err.count("scored") == 1
    assert len(re.findall("^Source", again.out, re.MULTILINE)) == 1


@pytest.mark.filterwarnings("ignore:lr has no effect")
def test_source_at_each_rate_in_an_older_folder_is_reused(cli, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(cells.records, "uses_rate", lambda _: True)
        for rate in (1e-4, 1e-3):
            cli(f"method=source lr={rate} {SMALL}")
    assert len(records_in("out")) == 2
    for rates in ("1e-4,1e-3", "1e-3", "0.5"):
        with pytest.warns(UserWarning, match="lr has no effect"):
            assert "scored" not in cli(f"method=source lr={rates} {SMALL}").err


@dataclass(frozen=True)
class Forward(retta.Method):
    learner: retta.Learner

    def step(self, inputs):
        return self.learner.predict(inputs)


class Tempered(Forward):
    @torch.no_grad()
    def step(self, inputs):
        return self.learner.predict(inputs) * self.learner.lr


def prompted(learner):
    learner.add_parameter("prompt", torch.zeros(1))
    return Forward(learner)


@pytest.mark.filterwarnings("ignore:prompted on fog")
def test_a_users_method_runs_at_each_rate_only_if_it_can_use_one(cli):
    methods = {"forward": Forward, "tempered": Tempered, "prompted": prompted}
    words = [*SMALL.split(), "lr=0.1,0.2", "+method.learner.adapt=none"]
    counts = retta.evaluate(*words, method=methods)["method"].value_counts()
    assert counts.to_dict() == {"forward": 1, "tempered": 2, "prompted": 2}


@pytest.mark.parametrize(
    "line",
    [
        "seed=range(1000000000)",
        "seed=shuffle(range(1000000000))",
        "lr=range(0,1,1e-12)",
        "seed=range(1000) samples=range(1,1000) batch_size=range(1,1000)",
        "-cn table1 seed=range(1001)",
    ],
)
def test_too_many_jobs_are_refused_before_any_is_made(cli, line):
    assert f"limit is {MOST_JOBS:,} jobs" in cli(f"-m {line}", status=2).err


def test_a_scenario_class_of_the_users_and_its_code_count_in_a_cells_identity(cli, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())

    def first_input(step):
        Path("own_stream.py").write_text(
            "from retta.streams.scenario import Scenario\n"
            "class Mine(Scenario):\n"
            f"    def indices(self, *given): return super().indices(*given)[::{step}]"
        )
        sys.modules.pop("own_stream", None)
        importlib.invalidate_caches()
        target = "scenario._target_=own_stream.Mine" * bool(step)
        before = set(Path().rglob("predictions.csv"))
        cli(f"method=source scenario.order=listed save_predictions=true {SMALL} {target}")
        new = set(Path().rglob("predictions.csv")) - before
        return [int(path.read_text().split()[1][:5]) for path in new]

    assert [first_input(step) for step in (0, -1, 1, -1)] == [[0], [7], [0], []]


def test_a_repeated_corruption_points_to_domain(cli):
    with pytest.warns(UserWarning, match=r"write domain=\[fog,snow,fog\]"):
        assert (
            "0/2 cells"
            in cli("method=source corruption=[fog,snow,fog] dry_run=true estimate=false").out
        )
    listing = cli("method=source domain=[fog,snow,fog] dry_run=true estimate=false").out
    assert "0/3 cells" in listing and "estimate" not in listing
