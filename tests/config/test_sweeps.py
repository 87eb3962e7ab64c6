"""Every file in sweeps/: it names the paper's rows, and it runs."""

import re

import pytest
import yaml

from retta.config.builder import Builder
from retta.config.command import parse_command
from retta.config.composer import ROOT, Composer
from retta.config.overrides import parse_axes
from retta.runs.resources import Resources
from retta.sweep import planned

IMAGE_SWEEPS = sorted(
    {path.stem for path in ROOT.glob("sweeps/*.yaml") if "\nledger:" not in path.read_text()}
    - {"appendix7", "cifar_recurring", "clip_variants"}
)


def test_memo_runs_for_one_seed_unless_seeds_are_typed():
    composer = Composer("table1")

    def seeds(*words):
        jobs = [job.config for job in composer.sweep(parse_axes(words))]
        return [f"{job['method']['name']}{job['seed']}" for job in jobs]

    assert seeds("method=memo,tent") == ["memo0", "tent0", "tent1", "tent2"]
    assert seeds("method=memo", "seed=1,2") == ["memo1", "memo2"]
    for path in ROOT.glob("sweeps/[ta]*.yaml"):
        file = yaml.safe_load(path.read_text())
        assert ("memo" in " ".join(file["rows"])) == (file.get("one_seed") == ["memo"])


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    """One output and one set of loaded models, since the sweeps have many cells in common."""
    return tmp_path_factory.mktemp("sweeps"), Builder(Resources())


@pytest.mark.parametrize("name", IMAGE_SWEEPS)
@pytest.mark.filterwarnings("ignore:BatchNorm takes")
@pytest.mark.slow
def test_a_sweep_runs_on_the_pocket_benchmark(shared_run, name):
    output, builder = shared_run
    text = (ROOT / f"sweeps/{name}.yaml").read_text()
    rows = " ".join(yaml.safe_load(text)["rows"])
    methods = set(",".join(re.findall(r"method=(\S+)", rows)).split(","))
    small = {"memo": "method.views=2", "tea": "method.steps=1", "eata": "method.fisher_samples=2"}
    quick = [word for method, word in small.items() if method in methods]
    if re.search(r"base=\S*eata", rows):
        quick.append("base.fisher_samples=2")
    if "lr=" in rows:
        quick.append("lr=1e-3")
    if "resnet50_gn,vit_b_ln" in text and name != "table2":  # Table 2 runs on both twins
        quick.append("model=resnet50_gn")
    if "pocket_gn,pocket_ln" in text:
        quick.append("model=pocket_bn" if "norm" in methods else "model=pocket_gn")
    line = f"-cn {name} pocket=true seed=0 corruption=fog samples=3 output={output}"
    with planned(parse_command([*line.split(), *quick]), builder=builder) as sweep:
        assert not sweep.failure_report(sweep.run())
    assert {record.method for record in sweep.records()} == methods
    assert {record.settings["data"]["name"] for record in sweep.records()} == {"pocket"}
