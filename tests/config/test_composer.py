"""The composer gives what Hydra gives by composing every job whole, and takes Hydra's syntax."""

import re
import shutil

import hydra
import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

import retta
from retta.config import loader, resolvers
from retta.config.composer import ROOT, Composer
from retta.config.nodes import unresolved
from retta.config.overrides import MOST_JOBS
from retta.config.trees import omit

QUIET = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
FILES = {
    "method/mine.yaml": "name: mine\n_target_: x.Y\nfrom_seed: ${seed}\ntwice: ${.rate}\nrate: 1",
    "method/hidden.yaml": "name: hidden\n_target_: x.Y\nkey: lr\nx: ${oc.select:${.key},0}",
    "scenario/odd.yaml": "# @package _global_\nscenario: {name: odd, batch_size: 3, wild: true}\n"
    "method: {entropy: come}\nsamples: ${severity}",
    "method/bare.yaml": "name: bare\n_target_: retta.ReTTA\nbase: ${base}",
    "method/adam.yaml": "defaults: [retta, _self_]\nlearner: {optimizer: {_target_: a.B}}",
    "method/own_base.yaml": "defaults: [retta, sar@base, _self_]",
    "study.yaml": "defaults: [config, _self_]\nrows: [method=glob(so*) seed=range(2)]\n"
    "corruption: {snow: false}",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def sweep(folder):
    composer = Composer(config_dir=folder)
    return lambda line: composer.sweep(composer.grid(line.split()))


def by_hydra(choices, folder):
    overrides = [f"{k}='{v}'" if k == "severity" else f"{k}={v}" for k, v in choices.items()]
    with resolvers.registered(), hydra.initialize_config_dir(str(ROOT / "conf"), "test", "1.3"):
        whole = hydra.compose("config", [*overrides, f"hydra.searchpath=[file://{folder}]"])
        return OmegaConf.to_container(whole, resolve=True)


@pytest.mark.parametrize(
    "line",
    [
        "method=memo model=vit_b_ln,pocket_gn scenario=batch_size_1 seed=3",
        "method=deyo severity=3 corruption=fog,[snow,noise] method.plpd_threshold=0.1",
        "method=mine seed=1,2 method.rate=2 lr=0.1 +method.more={a:1}",
        "method=hidden lr=0.1,0.2 corruption=[snow,fog]",
        "method=tent scenario=odd severity=2,4 seed=1 checkpoint_seconds=${seed}",
        "method=cotta method.learner.optimizer={momentum:0.1} launcher=slurm launcher.gpus=0",
        "method=source data=amazon_books data.root=x model.checkpoint=y +model.z=[1,2]",
        pytest.param(
            "method=glob(*,exclude=[wrap,bare,adam]) model=vit_b_ln", marks=pytest.mark.slow
        ),
    ],
)
def test_each_job_is_as_hydra_composes_it(sweep, folder, line):
    for choices, config in sweep(line):
        expected = by_hydra(choices, folder)
        expected["model"].pop("tuned")
        if "base" in expected["method"]:  # which lends it these
            lent = {key: expected["method"]["base"][key] for key in ("default_lr", "learner")}
            expected["method"] = lent | expected["method"]
            expected["lr"] = expected["method"]["default_lr"]
        assert omit(config, ["base", "tuned_keys"]) == omit(expected, ["base"])
        assert list(config["corruption"]) == list(expected["corruption"])


@pytest.mark.parametrize("method", ["retta", "bare", "adam"])
def test_a_variant_of_retta_keeps_its_bases_rate_and_frozen_layers(sweep, method):
    common = "model=vit_b_ln scenario=batch_size_1"
    for base, frozen in (("sar", ["blocks.9", "blocks.10", "blocks.11", "norm"]), ("eta", [])):
        ((_, config),) = sweep(f"{common} method={method} base={base}")
        assert config["method"]["learner"]["frozen"] == frozen
        assert config["lr"] == 1e-3 / 64 * (2 if base == "sar" else 1)


def test_a_variant_may_bring_its_own_base(sweep):
    ((_, config),) = sweep("method=own_base")
    assert (config["method"]["base"]["name"], config["lr"]) == ("sar", 0.03)


def test_a_method_or_the_data_may_choose_another_base_and_a_typed_one_wins(sweep):
    text = "data=amazon_books data.root=x model.checkpoint=y method=retta"
    lines = "method=asr", "method=asr base=eta", text
    assert [sweep(line)[0].config["base"]["name"] for line in lines] == ["roid", "eta", "filter"]


@pytest.mark.parametrize("method", ["retta", "bare"])
def test_the_learners_settings_reach_the_base(sweep, method):
    one, other = (
        sweep(f"method={method} {key}.learner.frozen=[layer3] +{key}.learner.adapt=all")[0].config
        for key in ("method", "base")
    )
    assert one == other
    expected = {"frozen": ["layer3"], "adapt": "all", "optimizer": None}
    assert one["method"]["base"]["learner"] == expected


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("method=glob(so*)", ["source"]),
        ("method=glob([t*,mi*],exclude=[t3a,tda,tpt])", ["mine", "tea", "tent"]),
        ("severity=glob(*,exclude='1')", ["2", "3", "4", "5"]),
        ("severity='3'", ["3"]),
        ("severity=range(1,6,2)", ["1", "3", "5"]),
        ("seed=sort(choice(3,1,2))", ["1", "2", "3"]),
        ("lr=tag(log,float(choice(1,2)))", ["1.0", "2.0"]),
        ("domain=choice(fog,snow)", ["fog", "snow"]),
        ("model.name=choice(a,b)", ["a", "b"]),
    ],
)
def test_hydras_sweep_syntax(folder, override, values):
    assert list(Composer(config_dir=folder).grid([override]).values()) == [values]


def test_a_sweeps_file_can_glob_and_keeps_its_switches_under_a_typed_corruption(folder):
    jobs = Composer("study", folder).sweep({"corruption": ["[fog,snow]"]})
    assert [(c["method"]["name"], c["seed"]) for _, c in jobs] == [("source", 0), ("source", 1)]
    assert jobs[0].config["corruption"] == {"fog": True, "snow": False}


def test_domains_and_a_data_sets_own_corruptions_stay_as_typed(sweep):
    found = sweep("domain=2019,[Küche,010],null")
    assert [job.config["domain"] for job in found] == ["2019", ["Küche", "010"], "null"]
    assert list(sweep("corruption=[near_focus,fog]")[0].config["corruption"]) == [
        "near_focus",
        "fog",
    ]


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


def test_hydra_is_asked_once_for_built_in_files_and_again_after_an_edit(tmp_path, monkeypatch):
    for name in ("conf", "sweeps"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.setattr(loader, "ROOT", tmp_path)
    asked, compose = [], hydra.compose
    monkeypatch.setattr(hydra, "compose", lambda *a, **k: asked.append(a) or compose(*a, **k))

    def thresholds():
        jobs = Composer().sweep({"seed": ["0", "1"], "severity": ["1", "2"], "lr": ["1", "2"]})
        return {job.config["method"]["base"]["entropy_margin"] for job in jobs}

    assert thresholds() == thresholds() == {0.4}
    assert len(asked) == 1
    included = tmp_path / "conf/method/deyo.yaml"
    included.write_text(included.read_text().replace("entropy_margin: 0.4", "entropy_margin: 0.3"))
    assert thresholds() == {0.3}


def test_an_edit_to_a_users_file_counts_in_the_next_command(tmp_path):
    (tmp_path / "method").mkdir()
    for value in (1, 2):
        (tmp_path / "method/mine.yaml").write_text(f"name: mine\n_target_: x.Y\nvalue: {value}")
        (job,) = Composer(config_dir=tmp_path).sweep({"method": ["mine"]})
        assert job.config["method"]["value"] == value


def test_it_works_inside_a_hydra_application_and_leaves_that_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "app.yaml").write_text("rate: ${choose:fast}")
    monkeypatch.setattr("sys.argv", ["app.py", f"hydra.run.dir={tmp_path}", *QUIET])
    OmegaConf.register_new_resolver("choose", str.upper)
    seen = []

    @hydra.main(str(tmp_path), "app", version_base="1.2")
    def application(config):
        theirs = hydra.compose("app", return_hydra_config=True)
        (job,) = Composer(config_dir=tmp_path).sweep({"scenario": ["mild"], "model": ["vit_b_ln"]})
        again = hydra.compose("app", return_hydra_config=True)
        seen.extend(
            [
                job.config["base"]["plpd_threshold"],
                config.rate,
                unresolved(again) == unresolved(theirs),
            ]
        )

    try:
        application()
    finally:
        OmegaConf.clear_resolver("choose")
    assert seen == [0.3, "FAST", True]
    assert not GlobalHydra.instance().is_initialized() and not OmegaConf.has_resolver("capped_rate")


def test_no_private_part_of_hydra_or_omegaconf_is_imported():
    private = re.compile(r"(hydra|omegaconf)\.(_|basecontainer)")
    sources = (ROOT / retta.__name__).rglob("*.py")
    assert not [path for path in sources if private.search(path.read_text("utf-8"))]


class TestQuestions:
    def test_help_lists_the_groups_the_settings_and_the_tools(self, cli, folder):
        out = cli(f"--help --config-dir {folder}").out
        assert all(word in out for word in ("label_shift", "own_base", "rerun", "download"))
        assert "--multirun" in cli("--hydra-help").out

    def test_cfg_shows_each_part(self, cli):
        def shown(line):
            return yaml.safe_load(cli(f"method=tent seed=3 {line}").out)

        job, resolved = shown("--cfg job"), shown("--cfg job --resolve")
        assert (job["seed"], job["batch_size"]) == (3, "${scenario.batch_size}")
        assert resolved.keys() == job.keys() and "${" not in str(resolved)
        assert resolved["lr"] == resolved["model"]["tuned"]["tent"]["lr"] == 0.03
        assert shown("--cfg all --resolve").keys() == {"hydra", *job}
        assert shown("-c job -p method.learner") == job["method"]["learner"]
        line = "launcher=slurm launcher.cpus=3 hydra.launcher.nodes=2 --cfg hydra --resolve"
        launcher = shown(f"{line} --package hydra.launcher")
        assert (launcher["cpus_per_task"], launcher["nodes"]) == (3, 2)
        assert cli("-m seed=0,1 --cfg job -p seed").out.split() == ["---", "0", "---", "1"]

    def test_info_names_the_files(self, cli, folder):
        out = cli(f"--config-dir {folder} method=bare base=sar corruption=fog seed=1 --info").out
        assert all(word in out for word in ("method/bare", "method/sar", str(folder)))

    def test_shell_completion_offers_the_options(self, cli, monkeypatch):
        monkeypatch.setenv("COMP_LINE", "retta scenario=lab")
        assert "scenario=label_shift" in cli("-sc query=bash").out
