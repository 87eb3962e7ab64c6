"""Which runs get a published row, and that the words before a run say the same as its table."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.data import imagenet_c
from retta.data.domain import TEST_CORRUPTIONS
from retta.models.weight_files import weights_hash
from retta.records.record import Record, Traits
from retta.report import render
from retta.report.figures.canvas import common
from retta.report.naming import rows_of
from retta.report.published import outlook, published
from tests.report.invented import (
    PAPERS_INPUT,
    PAPERS_WEIGHTS,
    as_frame,
    frame_for,
    record,
    table_of,
    whole,
)
from tests.support import write_classes

GROUP_NORM = {"settings.model.name": "resnet50_gn.a1h_in1k", "settings.model.weights": "abc"}
GROUP_NORM |= {"settings.scenario.name": "batch_size_1", "settings.batch_size": 1}
GROUP_NORM |= {"settings.lr": 2 * 2.5e-4 / 32, "settings.method.plpd_threshold": 0.2}
FROM_FILE = {"settings.model.own_checkpoint": True}


@pytest.mark.parametrize(
    ("records", "reasons"),
    [
        (whole(50, changes={"settings.precision": "tf32_conv"}), None),
        (whole(50, changes={"settings.precision": "tf32"}), None),
        (whole(50, changes=FROM_FILE), None),
        (whole(50, changes=GROUP_NORM), None),
        (whole(50, changes=GROUP_NORM | FROM_FILE), "other weights"),
        (whole(50, changes=GROUP_NORM)[:3], "no figure for these domains alone"),
        ([record(50, "spatter")], "no figure for these domains alone"),
        (whole(50, severity=2), "no figure for this model, scenario and severity"),
        (whole(50, method="roid"), "no figure for this method"),
        (
            whole(50, changes={"partial": True, "settings.precision": "bf16", "settings.lr": 0.1}),
            "precision=bf16, partial data, lr=0.1 (published: 0.00025)",
        ),
    ],
)
def test_the_words_agree_with_the_table(records, reasons):
    assert outlook(records) == [
        f"No published row will stand beside the results: {reasons}."
        if reasons
        else "Published rows from the ReTTA paper will stand beside deyo."
    ]
    assert (": published" in render.csv(table_of(records))) == (not reasons)


def test_a_reason_names_the_rows_that_it_concerns():
    changed = record(1, method="tent", changes={"settings.lr": 1.0})
    assert outlook([record(1), changed])[1].startswith("No published row will stand beside tent:")
    assert "beside some runs of deyo: " in outlook([record(1), record(1, severity=2)])[1]
    assert outlook([record(1, changes={"settings.data.name": "pocket"})]) == []


def test_equal_weights_share_a_row_wherever_they_came_from():
    frame = as_frame(table_of([record(10), record(30, seed=1, changes=FROM_FILE)]))
    assert frame["fog"].tolist()[0] == 20 and len(frame) == 3


def test_a_row_of_one_seed_neither_is_marked_nor_cuts_the_others():
    records = whole(20, method="memo") + [each for s in range(3) for each in whole(40 + s, seed=s)]
    frame = as_frame(table_of(records)).loc[["memo", "deyo"]]
    assert frame[["average", "seeds"]].to_numpy().tolist() == [[20, 1], [41, 3]]
    assert frame["flags"].isna().all()
    uneven = records + whole(1, method="tent") + whole(1, method="tent", seed=1)[1:]
    drawn = common(frame_for(uneven)).groupby("label").size()
    assert drawn.to_dict() == {"memo": 15, "deyo": 29, "tent": 29}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*predicts one class")
def test_the_papers_resnet_from_a_file_and_with_one_number_changed(cli, monkeypatch):
    import timm
    import torch
    import torchvision
    from safetensors.torch import save_file

    try:
        state = timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict()
    except OSError:
        pytest.skip("the paper's ResNet-50 cannot be downloaded")
    (network := torchvision.models.resnet50()).load_state_dict(state)
    assert weights_hash(network) == PAPERS_WEIGHTS
    torch.save(network.state_dict(), "theirs.pth")
    save_file(state | {"fc.bias": state["fc.bias"] + 1e-3}, "other.safetensors")
    write_classes(Path("tree/fog/5"), each=1)
    monkeypatch.setattr(imagenet_c, "IMAGES", 3)
    line = "-cn table1 method=source seed=0 corruption=fog data.root=tree output=out"
    done = cli(f"{line} model.checkpoint=theirs.pth")
    assert "paper will stand beside Source." in done.err and "Source: published" in done.out
    assert "24.4" in done.out
    said = cli(f"{line} model.checkpoint=other.safetensors dry_run=true estimate=false").out
    assert "No published row will stand beside the results: other weights." in said


FIGURES = pd.read_csv(Path(__file__).parents[2] / "retta/report/benchmarks/imagenet.csv")
WEIGHTS = {
    "resnet50.tv_in1k": PAPERS_WEIGHTS,
    "vit_base_patch16_224.augreg_in21k_ft_in1k": "cca61300f782f182",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": "5d9ddb67ea5da8ef",
}
CLIP_INPUT = {"size": 224, "resize": 224, "interpolation": "bicubic"}
CLIP_INPUT |= {
    "mean": [0.48145466, 0.4578275, 0.40821073],
    "std": [0.26862954, 0.26130258, 0.27577711],
}
CLIP = {"weights": "1b961a6511fcec25", "activation": "QuickGELU", "class_names": "imagenet"}
WRN = {"weights": "0", "input": {"size": 32, "resize": 32, "mean": [0] * 3, "std": [1] * 3}}
RUNNERS_KEYS = ("default_lr", "table_rank", "table_note", "quick_settings")


def planned(words, sweep="config", stream=None, **model):
    """Return a record for each job of a command, as if it had run on the whole published data."""
    records = []
    for job in Composer(sweep).sweep(parse_axes(words.split())):
        config = job.config

        def node(method):
            kept = {key: value for key, value in method.items() if key not in RUNNERS_KEYS}
            return kept | {"base": node(kept["base"])} if "base" in kept else kept

        name, is_clean = config["model"]["name"], config["corruption"].get("none")
        loaded = {"name": name, "weights": WEIGHTS.get(name, "0"), "input": PAPERS_INPUT}
        if "templates" in config["model"]:
            loaded["templates"] = config["model"]["templates"]
        scenario = {
            k: v
            for k, v in config["scenario"].items()
            if k not in ("_target_", "wild", "batch_size")
        }
        settings = {key: config[key] for key in ("lr", "batch_size", "samples", "precision")}
        settings |= {"method": node(config["method"]), "model": loaded | model, "stream": stream}
        settings |= {"data": {"name": config["data"]["name"]}, "scenario": scenario}
        uses_lr = (
            config["method"]["learner"].get("adapt") != "none" or config["method"]["name"] == "tpt"
        )
        domain = "none" if is_clean else "fog"
        records.append(
            Record(
                method=config["method"]["name"],
                domain=domain,
                corruption=domain,
                severity=None if is_clean else config["severity"],
                settings=settings,
                traits=Traits(config["method"]["title"], uses_lr=uses_lr),
                accuracy=50.0,
                stream_length=10_000,
            )
        )
    return records


def figures_for(records, key):
    """Return the published accuracy of each record's row, or None."""
    return [published(row)[1].get(key) for row in rows_of(frame_for(records)).values()]


@pytest.mark.parametrize("table", FIGURES["table"].unique())
@pytest.mark.slow
def test_a_sweep_gives_exactly_its_tables_published_rows(table):
    records = planned("seed=0", table.replace("main-", "table").replace("-", ""))
    rows = FIGURES[(FIGURES["table"] == table) & (FIGURES["scenario"] != "lifelong_clean_after")]
    found = [published(row)[1] for row in rows_of(frame_for(records)).values()]
    assert all(found), outlook(records)
    assert {each.get("average", each.get("none")) for each in found} == set(
        rows["average"].fillna(rows["none"])
    )
    assert {each.settings["precision"] for each in records} == {"tf32_conv"}
    methods = [each.settings["method"] for each in records]
    estimators = [method["estimator"] for method in methods if method.get("ssm")]
    assert table == "main-5" or estimators.count("ssm") == estimators.count("eq15") > 0


@pytest.mark.slow
def test_the_cifar_presets_follow_the_fields_protocol():
    errors = {"source": 43.5, "norm": 20.4, "tent": 20.0, "sar": 20.4, "cotta": 16.5}
    errors |= {"rotta": 19.3, "lame": 64.3, "roid": 16.2, "eata": 17.9}
    words = f"data=cifar10_c scenario=continual method={','.join(errors)}"
    for each in planned(words, stream=TEST_CORRUPTIONS, **WRN):
        assert figures_for([each], "average") == [pytest.approx(100 - errors[each.method])]
    halves = {"input": WRN["input"] | {"mean": [0.5] * 3, "std": [0.5] * 3}}
    words = words.replace("cifar10_c", "cifar100_c")
    assert None not in figures_for(planned(words, stream=TEST_CORRUPTIONS, **halves), "average")
    order = [TEST_CORRUPTIONS[i] for i in (5, 7, 9, 1, 3, 11, 6, 10, 8, 12, 4, 0, 13, 14, 2)]
    for rounds, accuracy in ((20, pytest.approx(100 - 51.3)), (1, None)):
        records = planned(f"method=rotta scenario.rounds={rounds}", "cifar_recurring", order, **WRN)
        assert figures_for(records, "average") == [accuracy]
    (tent,) = planned("data=cifar10_c method=tent", **WRN)
    assert "86.3" in render.markdown(table_of([tent]))
    changes = [{"lr": 1e-2}, {"batch_size": 64}, {"precision": "bf16"}]
    others = [replace(tent, settings=tent.settings | each) for each in changes]
    others += [replace(tent, generated=True), replace(tent, severity=3)]
    assert figures_for([*others, replace(tent, stream_length=9)], "fog") == [None] * 6


@pytest.mark.slow
def test_clips_sweep_gives_its_usual_table():
    records = planned("", "clip_variants", input=CLIP_INPUT, **CLIP)
    table = table_of(records, "variants")
    frame = as_frame(table)
    assert len(table.sections) == 1 and len(frame) == 8 + 2 * 6
    columns = ["imagenet", "imagenet_a", "imagenet_v2", "imagenet_r", "imagenet_sketch"]
    assert frame.loc["TDA: published", columns].tolist() == [69.51, 60.11, 64.67, 80.24, 50.54]
    assert frame[columns].notna().all(axis=None) and "Zero-shot (ensemble80)" in frame.index
    tda = next(each for each in records if each.method == "tda")
    changes = [{"precision": "bf16"}, {"model": tda.settings["model"] | {"weights": "0"}}]
    others = [replace(tda, settings=tda.settings | each) for each in changes]
    assert figures_for(others, "none") == [None, None]
