"""The settings that follow from each choice, and what is said about wrong ones."""

import math
import re
from inspect import signature

import pytest
import yaml

import retta
from retta.config.builder import Builder
from retta.config.composer import ROOT, Composer
from retta.config.overrides import parse_axes
from retta.config.schema import KEYS, OF_THE_LEARNER
from retta.data.domain import FAMILIES, TEST_CORRUPTIONS
from retta.runs.resources import Resources
from tests.support import record_in


def configs(*words):
    return [job.config for job in Composer().sweep(parse_axes(words))]


@pytest.mark.parametrize(
    ("model", "scenario", "plain", "doubled", "plpd"),
    [
        ("resnet50_bn", "mild", 2.5e-4, 2.5e-4, 0.3),
        ("resnet50_gn", "label_shift", 2.5e-4, 2.5e-4, 0.2),
        ("resnet50_gn", "batch_size_1", 7.8125e-6, 1.5625e-5, 0.2),
        ("vit_b_ln", "label_shift", 1e-3, 1e-3, 0.2),
        ("vit_b_ln", "batch_size_1", 1.5625e-5, 3.125e-5, 0.2),
    ],
)
def test_the_papers_rates_and_thresholds(model, scenario, plain, doubled, plpd):
    found = configs(f"model={model}", f"scenario={scenario}", "method=tent,eata,sar,deyo,retta")
    assert [config["lr"] for config in found] == [plain, plain, doubled, doubled, doubled]
    tent, eata, sar, deyo, retta = (config["method"] for config in found)
    assert tent["learner"]["frozen"] == eata["learner"]["frozen"] == []
    top = ["layer4"] if "resnet" in model else ["blocks.9", "blocks.10", "blocks.11", "norm"]
    assert (
        sar["learner"]["frozen"] == deyo["learner"]["frozen"] == retta["learner"]["frozen"] == top
    )
    assert (eata["entropy_threshold"], eata["max_similarity"]) == (0.4, 0.05)
    assert (eata["fisher_weight"], eata["fisher_samples"]) == (2000, 2000)
    assert (sar["entropy_threshold"], sar["radius"]) == (0.4, 0.05)
    assert sar["recovery_threshold"] * math.log(1000) == pytest.approx(0.2)
    assert (deyo["entropy_threshold"], deyo["entropy_margin"], deyo["plpd_threshold"]) == (
        0.5,
        0.4,
        plpd,
    )
    assert (retta["base"], retta["lambda2"], retta["lambda1"]) == (deyo, 1, None)


@pytest.mark.parametrize(("column", "norm"), list(enumerate(["bn", "gn", "ln"])))
def test_pocket_settings_are_the_best_of_the_recorded_search(column, norm):
    search = re.sub("[*†]", "", (ROOT / "results/pocket_tuning.md").read_text())
    rows = re.findall(r"^\| (\w+) (\S+=.*?) \| (.*) \|$", search, re.MULTILINE)
    tuned = ",".join(sorted({title.lower() for title, _, _ in rows}))
    assert tuned == "aea,cotta,deyo,eata,lame,memo,roid,sar,spa,tea,tent,zerosiam"
    for config in configs(f"model=pocket_{norm}", f"method={tuned}"):
        # EATA reads null as 0.5 on ten classes.
        chosen = config["method"] | {"lr": config["lr"]}
        chosen["max_similarity"] = chosen.get("max_similarity") or 0.5
        scores = {
            frozenset(candidate.split()): float(cells.split(" | ")[column])
            for title, candidate, cells in rows
            if title == chosen["title"]
        }
        words = {f"{key}={value}" for key, value in chosen.items()}
        assert len(scores) == 6
        assert [s for candidate, s in scores.items() if candidate <= words] == [
            max(scores.values())
        ]


def test_rates_by_batch_size_and_an_explicit_rate():
    rates = [c["lr"] for c in configs("model=resnet50_gn,vit_b_ln", "batch_size=16,128")]
    assert rates == [1.25e-4, 2.5e-4, 2.5e-4, 2e-3]
    assert configs("scenario=batch_size_1", "lr=0.5")[0]["lr"] == 0.5


def test_memos_optimizer_follows_the_model():
    resnet, vit = configs("method=memo", "model=resnet50_bn,vit_b_ln")
    found = [(c["lr"], *c["method"]["learner"]["optimizer"].values()) for c in (resnet, vit)]
    assert found == [(2.5e-4, "torch.optim.SGD", True, 0), (1e-5, "torch.optim.AdamW", True, 0.01)]


@pytest.mark.parametrize(
    ("line", "norm_rate", "projector_rate"),
    [
        ("method=zerosiam model=resnet50_gn", 2.5e-3, 2.5e-2),
        ("method=zerosiam model=resnet50_gn scenario=batch_size_1", 1.5625e-4, 1.5625e-3),
        ("method=zerosiam model=vit_b_ln", 5e-3, 5e-3),
        ("method=zerosiam model=vit_b_ln scenario=batch_size_1", 1.5625e-4, 1.5625e-4),
        ("method=spa model=resnet50_gn", 2.5e-3, 2.5e-2),
        ("method=spa model=vit_b_ln", 0.01, 0.05),
    ],
)
def test_the_published_rates_of_methods_with_a_projector(line, norm_rate, projector_rate):
    (config,) = configs(*line.split())
    rates = config["lr"], config["lr"] * config["method"]["projector_rate"]
    assert rates == pytest.approx((norm_rate, projector_rate))


def test_a_base_is_the_method_of_its_name():
    bases = [config["method"]["base"] for config in configs("base=eata,sar,deyo")]
    assert bases == [config["method"] for config in configs("method=eata,sar,deyo")]


@pytest.mark.parametrize(
    ("model", "tag"),
    [
        ("resnet50_bn", "resnet50.tv_in1k"),
        ("resnet50_gn", "resnet50_gn.a1h_in1k"),
        ("vit_b_ln", "vit_base_patch16_224.augreg_in21k_ft_in1k"),
    ],
)
def test_cfg_shows_the_papers_checkpoint_and_preprocessing(cli, model, tag):
    shown = yaml.safe_load(cli(f"model={model} severity=3 --cfg job --resolve").out)
    assert (shown["model"]["name"], shown["model"]["normalization"]) == (tag, "imagenet")
    assert (shown["severity"], shown["model"]["input"]["resize"]) == (3, 256)


def test_corruption_groups_and_severities_as_typed():
    found = configs("corruption=all,weather,holdout,none,[snow,noise]")
    assert [tuple(config["corruption"]) for config in found] == [
        *(TEST_CORRUPTIONS, FAMILIES["Weather"], FAMILIES["Held out"]),
        *(("none",), ("snow", *FAMILIES["Noise"])),
    ]
    for sweep in ("severity=1,3,5", "severity=range(1,6,2)"):
        assert [config["severity"] for config in configs(sweep)] == [1, 3, 5]


@pytest.mark.parametrize("path", ["~/dätä", "a=b (1)", "010", "it's"])
def test_paths_need_no_quotes(path):
    assert configs(f"output={path}")[0]["output"] == path


def test_the_environment_names_the_data_root(tmp_path, monkeypatch):
    for name in ("imagenet-c", "imagenet"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("RETTA_DATA", str(tmp_path))
    data = configs("data=imagenet_c")[0]["data"]
    assert (data["root"], data["clean"]) == (
        str(tmp_path / "imagenet-c"),
        str(tmp_path / "imagenet"),
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("method=deyoo", "Did you mean 'deyo'?"),
        ("corruption=gausian_noise", "Did you mean 'gaussian_noise'?"),
        ("severity=6", "1, 2, 3, 4, 5"),
        ("sevrity=3", "Did you mean 'severity'?"),
        ("+sed=3", "Did you mean 'seed'?"),
        ("estimator=eq15", "Did you mean 'method.estimator'?"),
        ("method.estimator=eq51", "Did you mean 'eq15'?"),
        ("+method.lamda2=1", "Did you mean 'method.lambda2'?"),
        ("method=tent method.lamda2=1", "Unknown setting 'method.lamda2'"),
        ("method=tent method.learner.step=2", "Unknown setting 'method.learner.step'"),
        ("method=tent method.learner.optimizer=torch.optim.AdanW", "Cannot build method.learner"),
        ("method=tent method.learner.optimizer.lr=0.1", "Write lr=0.1"),
        ("method=wrap", "method.factory=my_module.setup"),
        ("method=wrap method.factory=nowhere.setup", "Cannot import method.factory"),
        ("method=[tent,sar]", "no brackets"),
        ("model=null", "names no option"),
        ("method=glob(q*)", "matches none of"),
        ("seed=glob(*)", "seed is no group"),
        ("data=cifar10_c model._target_=mine.build", "Add model=custom"),
        ("scenario.imbalance=10", "such as scenario=label_shift"),
        ("launcher.jobs=2", "such as launcher=local"),
        ("base.radius=1", "such as base=sar"),
        ("method.radius=1 base=sar", "Did you mean 'base.radius'"),
        ("+anything=1", "Unknown setting 'anything'"),
        ("corruption=fog corruption.fog=false", "corruption=none"),
        ("+method.learner.lr=0.1", "lr is a setting of its own. Write lr=0.1."),
        ("method.base=sar", "base is a node"),
        ("scenario._target_=collections.UserDict", "must give a retta"),
        ("+corruption.fogg=false", "Did you mean 'fog'"),
        ("+model.input.sise=8", "Did you mean 'size'"),
        ("+data.root=x", "Unknown setting 'data.root'"),
        ("+model=vit_b_ln", "Multiple values"),
        ("seed=range(0,5,0)", "step of 0"),
        ("rerun=maybe", "true or false"),
        ("output=null", "one path"),
        ("--package method", "goes with --cfg"),
        ("lr=${lr}", "Recursive"),
        ("method.ssm=off", "true or false"),
        ("method=tent base=sar", "has no base to choose"),
        ("method=rdumb base=sar", "has no base to choose"),
        ("method=tent method.entropy=cone", "Did you mean 'come'?"),
        ("method.balance=match_norm method.lambda1=1", "only one of them"),
        ("scenario=gradual corruption=none", "Leave out corruption=none"),
        ("batch_size=0", "batch_size must be a whole number"),
        ("lr=fast", "lr must be a number"),
        ("samples=6000", "more than the 5,000"),
        ("device=gpu", "Unknown device"),
        ("precision=fp16", "Unknown precision"),
        ("scenario=label_shift scenario.imbalance=0", "at least 1"),
        ("data=imagenet_c model=pocket_bn", "data.root=PATH"),
        ("data=imagenet_c data.root=nowhere model=pocket_bn", "There is no folder"),
        ("model=timm", "Give a value for model.name"),
        ("model.checkpoint=none.pt", "none.pt. Check model.checkpoint"),
        ("data=cifar10_c data.root=. model=custom", "choose a model"),
        ("model.top_layers=3", "as names"),
        ("method.learner=3", "by its keys"),
        ("scenario.order=math.sqrt", "cannot be called with (labels, rng)"),
        ("scenario.schedule=random.shuffle", "must return a list of episodes"),
        ("scenario.order=builtins.max", "no Python signature"),
        ("metrics.mine=collections.UserDict", "needs the methods update"),
        ("domain=fog corruption=snow", "only one of them"),
        ("domain=fogg", "Did you mean 'fog'?"),
        ("~seed", "key=null"),
        ("method=cotta method.learner.optimizer.momentum=0", "the optimizer's settings"),
        ("method=aea method.energy_weight=nan", "energy_weight must be"),
        ("model=timm model.depth=3", "write +model.depth"),
        ("model=custom model._target_=torch.nn.Linaer", "Did you mean 'Linear'?"),
        ("--samples 64", "key=value"),
        ("seed=(", "Cannot read the setting"),
        ("-cn tabel1", "Did you mean 'table1'?"),
        ("--config-dir nowhere", "Check --config-dir"),
        ("reprot", "Did you mean 'report'?"),
        ("report nowhere", "There is no folder"),
        ("corrupt a b --corruption fogg", "Did you mean 'fog'?"),
    ],
)
def test_a_mistake_gets_one_message_and_starts_nothing(cli, tmp_path, line, words):
    (message,) = [row for row in cli(line, status=2).err.splitlines() if " adapts " not in row]
    assert words in message
    assert not list(tmp_path.iterdir())


def test_a_setting_that_misses_the_base_is_pointed_out():
    with pytest.warns(UserWarning, match="add base.plpd_threshold"):
        configs("method=deyo,retta", "method.plpd_threshold=0.9")


def test_user_files_that_hydra_would_ignore_are_pointed_out(cli, tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "tent.yaml").write_text("name: mine")
    (tmp_path / "method" / "mine.yml").write_text("name: mine")
    with pytest.warns(UserWarning) as warned:
        cli("--config-dir . --cfg job")
    assert sorted("built-in" in str(w.message) for w in warned) == [False, True]


def test_a_repeated_corruption_points_to_domain(cli):
    line = "method=source dry_run=true estimate=false"
    with pytest.warns(UserWarning, match=r"write domain=\[fog,snow,fog\]"):
        assert "0/2 cells" in cli(f"{line} corruption=[fog,snow,fog]").out
    listing = cli(f"{line} domain=[fog,snow,fog]").out
    assert "0/3 cells" in listing and "estimate" not in listing


def test_a_corruption_can_be_switched_off():
    (job,) = Composer().sweep(parse_axes(["corruption=weather", "corruption.fog=false"]))
    domains = Builder(Resources()).experiment(job).domains
    assert [domain.name for domain in domains] == ["snow", "frost", "brightness"]


def test_pocket_takes_the_twin_of_a_model_chosen_without_its_data():
    assert configs("model=vit_b_ln", "pocket=true")[0]["model"]["name"] == "pocket_ln"


def test_the_schema_has_every_key_of_the_configuration_and_of_the_learner():
    assert KEYS.keys() == set(Composer().configs.tree({}))
    set_by_the_runner = {"model", "lr", "seed", "precision", "output"}
    assert set(OF_THE_LEARNER) == signature(retta.Learner).parameters.keys() - set_by_the_runner


def test_a_record_keeps_only_the_overrides_that_decide_its_result(cli):
    deciding = ["method=source", "corruption=fog", "samples=4", "seed=2"]
    cli("output=out workers=0 save_predictions=true launcher=serial device=cpu", *deciding)
    assert record_in("out")["overrides"] == deciding
