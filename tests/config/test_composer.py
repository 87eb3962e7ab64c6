"""The composer's short cuts give what Hydra gives by composing every job whole."""

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from retta.config.composer import ROOT, Composer
from retta.config.hydra_internals import own_resolvers
from retta.config.overrides import parse_axes, to_overrides

FILES = {
    "method/mine.yaml": "name: mine\n_target_: x.Y\nfrom_seed: ${seed}\ntwice: ${.rate}\nrate: 1",
    "scenario/odd.yaml": "# @package _global_\nscenario: {name: odd, batch_size: 3, wild: true}\n"
    "method: {entropy: come}\nsamples: ${severity}",
    "method/bare.yaml": "name: bare\n_target_: retta.ReTTA\nbase: ${base}",
    "method/adam.yaml": "defaults: [retta, _self_]\nlearner: {optimizer: {_target_: a.B}}",
    "method/own_base.yaml": "defaults: [retta, sar@base, _self_]",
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
    return lambda line: composer.sweep(parse_axes(line.split()))


@pytest.mark.parametrize(
    "line",
    [
        "method=eata,memo model=vit_b_ln,pocket_gn scenario=mild,batch_size_1 seed=3",
        "method=deyo severity=1,3 corruption=fog,[snow,noise] method.plpd_threshold=0.1,0.7",
        "method=tent,sar data=imagenet_r data.root=x batch_size=8,128 model.lr=0.5",
        "method=mine seed=1,2 method.rate=2,3 lr=0.1 +method.more={a:1}",
        "method=tent,deyo scenario=odd,mild severity=2,4 seed=1 checkpoint_seconds=${seed}",
        "method=cotta method.learner.optimizer={momentum:0.1} launcher=slurm launcher.gpus=0,1",
        "method=source data=amazon_books data.root=x model.checkpoint=y +model.z=[1,2]",
    ],
)
def test_each_job_is_as_hydra_composes_it(sweep, folder, line):
    for choices, config in sweep(line):
        with own_resolvers(), initialize_config_dir(str(ROOT / "conf"), version_base=None):
            whole = compose(
                "config", [*to_overrides(choices), f"hydra.searchpath=[file://{folder}]"]
            )
            assert config == OmegaConf.to_container(whole, resolve=True)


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


@pytest.mark.parametrize("method", ["retta", "bare"])
def test_the_learners_settings_reach_the_base(sweep, method):
    one, other = (
        sweep(f"method={method} {key}.learner.frozen=[layer3] +{key}.learner.adapt=all")[0].config
        for key in ("method", "base")
    )
    assert one == other
    expected = {"frozen": ["layer3"], "adapt": "all", "optimizer": None}
    assert one["method"]["base"]["learner"] == expected


def test_domains_stay_as_typed(sweep):
    found = sweep("domain=2019,[Küche,010],null")
    assert [each.config["domain"] for each in found] == ["2019", ["Küche", "010"], "null"]
