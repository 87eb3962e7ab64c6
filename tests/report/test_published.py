"""Which runs get a published row, and that the words before a run say the same as its table."""

from pathlib import Path

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from retta.data import imagenet_c
from retta.models.weight_files import weights_hash
from retta.report import paper, render
from retta.report.figures.canvas import common
from retta.report.published_rows import outlook
from retta.report.sheet import sheet_of
from tests.report.invented import accuracy_table, as_frame, record, whole
from tests.support import record_in, write_classes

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
    assert (": published" in render.csv(accuracy_table(records))) == (not reasons)


def test_a_reason_names_the_rows_that_it_concerns():
    changed = record(1, method="tent", changes={"settings.lr": 1.0})
    assert outlook([record(1), changed])[1].startswith("No published row will stand beside tent:")
    assert "beside some runs of deyo: " in outlook([record(1), record(1, severity=2)])[1]
    assert outlook([record(1, changes={"settings.data.name": "pocket"})]) == []


def test_equal_weights_share_a_row_wherever_they_came_from():
    frame = as_frame(accuracy_table([record(10), record(30, seed=1, changes=FROM_FILE)]))
    assert frame["fog"].tolist()[0] == 20 and len(frame) == 3


def test_a_row_of_one_seed_neither_is_marked_nor_cuts_the_others():
    records = whole(20, method="memo") + [own for s in range(3) for own in whole(40 + s, seed=s)]
    frame = as_frame(table := accuracy_table(records)).loc[["memo", "deyo"]]
    assert frame[["average", "seeds"]].to_numpy().tolist() == [[20, 1], [41, 3]]
    assert table.notes == []
    uneven = records + whole(1, method="tent") + whole(1, method="tent", seed=1)[1:]
    drawn = common(sheet_of(uneven)).groupby("label").size()
    assert drawn.to_dict() == {"memo": 15, "deyo": 29, "tent": 29}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*predicts one class")
def test_the_papers_resnet_from_a_file_and_with_one_number_changed(cli, monkeypatch):
    try:
        state = timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict()
    except OSError:
        pytest.skip("the paper's ResNet-50 cannot be downloaded")
    (network := torchvision.models.resnet50()).load_state_dict(state)
    assert paper.WEIGHTS[weights_hash(network)[:16]] == "resnet50.tv_in1k"
    torch.save(network.state_dict(), "theirs.pth")
    save_file(state | {"fc.bias": state["fc.bias"] + 1e-3}, "other.safetensors")
    write_classes(Path("tree/fog/5"), each=1)
    monkeypatch.setattr(imagenet_c, "IMAGES", 3)
    line = "-cn table1 method=source seed=0 corruption=fog data.root=tree output=out"
    done = cli(f"{line} model.checkpoint=theirs.pth")
    assert "paper will stand beside Source." in done.err and "Source: published" in done.out
    assert "24.4" in done.out and record_in("out")["settings"]["model"]["own_checkpoint"]
    said = cli(f"{line} model.checkpoint=other.safetensors dry_run=true estimate=false").out
    assert "No published row will stand beside the results: other weights." in said
