"""Whole commands, from files on disk to records and the table."""

import gzip
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from retta.contract import pocket_batches
from retta.data.classes import imagenet_subset, wordnet_ids
from retta.models.cifar import ARCHITECTURES
from retta.models.factories import from_pocket
from tests.conftest import ROOT
from tests.support import (
    outcomes_in,
    random_images,
    record_in,
    records_in,
    write_classes,
    write_garments,
    write_reviews,
)

FOLDER = "data=folder corruption=none method=deyo batch_size=8"


def predictions_of(output):
    return record_in(output)["hashes"]["predictions"]


def test_a_run_leaves_a_record_a_trace_and_the_table(cli):
    outcome = cli("corruption=fog severity=3 samples=30 batch_size=8 seed=4 output=out")
    record = record_in("out")
    named = [
        record[key] for key in ("format", "method", "corruption", "severity", "seed", "samples")
    ]
    assert named == [2, "retta", "fog", 3, 4, 30]
    assert record["generated"] and "Generated corruptions" in outcome.out
    assert record["settings"]["method"]["base"]["name"] == "deyo"
    trace = pd.read_csv(record["folder"] / "trace.csv")
    assert trace["samples"].tolist() == [8, 8, 8, 6]
    assert (trace["accuracy"] * trace["samples"]).sum() / 30 == pytest.approx(
        record["accuracy"], 1e-4
    )
    assert trace.notna().all().all()
    assert record["counts"]["backward"] == 4 * round((trace["kept_share"] * trace["samples"]).sum())
    assert f"{record['accuracy']:.1f}" in outcome.out.partition("ReTTA (DeYO, eq15)")[2]


@pytest.mark.parametrize("model", ["pocket_bn", "pocket_gn", "pocket_ln"])
def test_source_accuracy_is_that_of_a_plain_loop(cli, model):
    cli(f"method=source model={model} corruption=none scenario.order=listed samples=200 output=out")
    rows = write_garments(Path("images"), 200)
    with torch.no_grad():
        logits = from_pocket(model).network.eval()(pocket_batches(1, 200, "none")[0])
    right = sum(int(name) == guess for (_, name), guess in zip(rows, logits.argmax(1), strict=True))
    assert record_in("out")["accuracy"] == pytest.approx(right.item() / 2)
    assert right > 160


def test_a_corruption_alone_equals_itself_within_a_list_and_is_not_run_twice(cli):
    line = "method=eata method.fisher_samples=8 samples=16 batch_size=8 lr=0.05"
    cli(f"{line} corruption=contrast output=alone")
    cli(f"{line} corruption=[fog,contrast] output=listed")
    assert outcomes_in("alone").items() < outcomes_in("listed").items()
    again = cli(f"{line} corruption=[contrast,snow] output=listed workers=1 lr=5e-2 device=cpu")
    assert again.err.count("scored") == 1


def test_a_sweep_prints_one_table_of_all_its_rows(cli):
    out = cli("-m method=source,tent severity=1,3 corruption=fog samples=8 output=out").out
    assert out.count("Top-1 accuracy") == 1
    assert (out.count("\nSource"), out.count("\nTent"), out.count("\nseverity")) == (2, 2, 2)


def test_a_dry_run_lists_the_jobs_and_writes_nothing(cli, tmp_path):
    assert "of memory" in cli("method=tent corruption=fog samples=8 dry_run=true").out
    line = "method=tent,retta base=sar,deyo seed=0,1 corruption=noise estimate=false"
    out = cli(f"-m {line} dry_run=true").out
    assert out.count("0/3 cells done") == 6
    assert not list(tmp_path.iterdir())


def test_a_parameter_outside_any_layer_is_reported_by_its_name(cli):
    notes = cli("method=memo model=pocket_ln corruption=fog dry_run=true estimate=false").err
    assert "layers, cls_token to head" in notes


def test_a_mixed_stream_is_scored_per_corruption(cli):
    line = "method=source model=pocket_ln corruption=[fog,snow] samples=50 save_predictions=true"
    cli(f"{line} scenario=mixed output=mixed")
    cli(f"{line} output=apart")
    for mixed, apart in zip(records_in("mixed"), records_in("apart"), strict=True):
        tables = [pd.read_csv(r["folder"] / "predictions.csv") for r in (mixed, apart)]
        pd.testing.assert_frame_equal(*tables, atol=1e-4)
        assert (mixed["accuracy"], mixed["share"]) == (apart["accuracy"], 0.5)
        assert (mixed["counts"]["steps"], apart["counts"]["steps"]) == (2, 1)


def test_a_continual_stream_carries_its_model_to_the_next_corruption(cli):
    cli("method=tent scenario=mild,continual corruption=[fog,snow] samples=16 batch_size=8 lr=0.1")
    traces = {
        (r["settings"]["scenario"]["name"], r["corruption"]): (
            r["folder"] / "trace.csv"
        ).read_text()
        for r in records_in("results")
    }
    assert len(traces) == 4
    assert traces["mild", "fog"] == traces["continual", "fog"]
    assert traces["mild", "snow"] != traces["continual", "snow"]


def test_a_gradual_stream_is_scored_per_severity(cli):
    cli("method=source scenario=gradual corruption=fog severity=3 samples=100")
    found = records_in("results")
    assert [(r["severity"], r["samples"]) for r in found] == [(1, 200), (2, 200), (3, 100)]
    assert found[0]["accuracy"] > found[2]["accuracy"] + 20


def test_lifelong_never_resets_and_flags_a_collapse(cli):
    out = cli(
        "method=tent scenario=lifelong corruption=[fog,snow] samples=256 lr=50 output=out"
    ).out
    records = records_in("out")
    assert [(r["corruption"], r["after"]) for r in records] == [
        *(("fog", None), ("none", "fog"), ("snow", None), ("none", "snow"))
    ]
    assert records[-1]["collapsed"] and records[-1]["counts"]["steps"] == 4
    assert all(words in out for words in ("clean after", "collapsed to a few", "no reset"))


def test_label_shift_is_no_collapse_and_batch_norm_there_is_warned_of(cli):
    with pytest.warns(UserWarning, match="BatchNorm takes poor statistics"):
        cli("method=source,norm scenario=label_shift corruption=none samples=600 output=out")
    assert not record_in("out/source")["collapsed"]


def test_the_chunk_names_a_cell_only_where_it_changes_the_draws(cli):
    cli("-m model=pocket_gn method.estimator=ssm,sm method.chunk=1,2 corruption=fog samples=2")
    assert sorted(r["settings"]["method"]["estimator"] for r in records_in("results")) == [
        *("sm", "sm", "ssm")
    ]


class TestImageNet:
    @pytest.mark.slow
    def test_corrupt_then_run_equals_corrupting_on_the_fly(self, cli, imagenet_model):
        write_classes(Path("photos"), each=1)
        cli("corrupt photos tree --corruption fog,noise --severity 2")
        assert len(list(Path("tree").glob("*/2/n*/*.JPEG"))) == 4 * 3
        line = (
            f"{imagenet_model} model.input.size=224 model.input.resize=256 method=tent severity=2"
        )
        line += " model.input.interpolation=bilinear corruption=fog batch_size=2"
        out = cli(f"{line} data=imagenet_c data.root=tree output=stored").out
        cli(f"{line} data=folder data.root=photos output=live")
        assert record_in("stored")["generated"] and "Generated corruptions" in out
        stored, live = (next(iter(outcomes_in(name).values())) for name in ("stored", "live"))
        assert stored[1:] == live[1:]
        assert "empty output" in cli("corrupt photos tree --seed 1", status=2).err
        next(Path("tree/fog").rglob("*.JPEG")).unlink()
        assert "2 images, not 3" in cli(f"{line} data=imagenet_c data.root=tree", status=2).err

    def test_the_data_is_checked_before_the_model_loads(self, cli):
        write_classes(Path("tree/fog/5"))
        line = "data=imagenet_c data.root=tree model.checkpoint=absent.pt corruption=weather"
        assert "lacks snow/5" in cli(line, status=2).err

    @pytest.mark.parametrize("model", ["resnet50_bn", "resnet50_gn", "vit_b_ln"])
    @pytest.mark.slow
    def test_the_papers_architectures_on_the_released_layout(self, cli, model):
        name = {"bn": "resnet50", "gn": "resnet50_gn", "ln": "vit_base_patch16_224"}[model[-2:]]
        torch.save(timm.create_model(name).state_dict(), "random.pt")
        write_classes(Path("tree/weather/fog/5"))
        line = f"model={model} model.checkpoint=random.pt data=imagenet_c data.root=tree samples=1"
        keep_all = "base.entropy_threshold=2 base.plpd_threshold=-1"
        cli(f"{line} corruption=fog data.partial=true {keep_all}")
        assert record_in("results")["counts"]["updates"] == 1
        Path("random.pt").unlink()

    @pytest.mark.slow
    def test_eata_wants_clean_images_or_offers_eta(self, cli, imagenet_model):
        write_classes(Path("tree/fog/5"))
        line = f"{imagenet_model} data=imagenet_c data.root=tree data.partial=true corruption=fog"
        assert "method=eta" in cli(f"{line} method=eata", status=2).err
        write_classes(Path("val"))
        cli(f"{line} method=eata data.clean=val method.fisher_samples=4 scenario=lifelong")
        assert [record["samples"] for record in records_in("results")] == [6, 6]

    def test_imagenet_r_is_scored_on_200_logits(self, cli, imagenet_model):
        write_classes(
            Path("imagenet-r"), [wordnet_ids()[i] for i in imagenet_subset("imagenet_r")[:3]]
        )
        cli(f"{imagenet_model} data=imagenet_r data.root=. data.partial=true method=aea output=out")
        assert (
            len(
                pd.read_json(record_in("out")["folder"] / "logits.json", typ="series")[
                    "mean_by_rank"
                ]
            )
            == 200
        )


class TestOwnData:
    NAMES = ("Ärmel", "b c", "d", "e", "f", "g", "h", "i", "j", "=k()")

    def test_a_manifest_gives_the_result_of_class_folders(self, cli):
        rows = write_garments(Path("images"), names=self.NAMES)
        Path("classes.txt").write_text("\n".join(self.NAMES))
        lines = ["Export;", ";", "label;path", *(f"{c};{p.replace('/', chr(92))}" for p, c in rows)]
        Path("images/list.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
        line = f"{FOLDER} data.classes=classes.txt save_predictions=true"
        cli(f"{line} data.root=images output=folders")
        cli(f"{line} data.root=images/list.csv output=manifest")
        one, other = (record_in(n)["folder"] / "predictions.csv" for n in ("folders", "manifest"))
        assert one.read_text() == other.read_text()
        table = pd.read_csv(one)
        accuracy = 100 * (table["label"] == table["prediction"]).mean()
        assert 60 < accuracy == pytest.approx(record_in("folders")["accuracy"])
        assert "'=k()" in set(table["class"]) and not table["path"].str.startswith("=").any()

    def test_unlabelled_images_get_predictions_and_no_accuracy(self, cli):
        write_garments(Path("images"), names=["."] * 10)
        assert (
            "without labels"
            in cli(f"{FOLDER} data.root=images save_predictions=true output=out").out
        )
        assert record_in("out")["accuracy"] is None
        assert len(pd.read_csv(record_in("out")["folder"] / "predictions.csv")) == 40

    @pytest.mark.parametrize("workers", [0, 1])
    def test_a_damaged_image_is_named_or_skipped_and_counted(self, cli, workers):
        broken = Path("images") / write_garments(Path("images"))[7][0]
        broken.write_bytes(broken.read_bytes()[:90])
        line = f"{FOLDER} data.root=images workers={workers} output=out"
        assert f"{broken} cannot be decoded" in cli(line, status=1).err
        with pytest.warns(UserWarning, match=broken.name):
            assert "1 damaged" in cli(f"{line} skip_damaged=true").out
        assert (record_in("out")["samples"], record_in("out")["damaged"]) == (39, 1)

    def test_moved_data_is_the_same_data_and_changed_data_gets_a_new_folder(self, cli):
        rows = write_garments(Path("images"))
        cli(f"{FOLDER} data.root=images")
        shutil.move("images", "moved")
        assert "scored" not in cli(f"{FOLDER} data.root=moved").err
        Path("moved", rows[0][0]).unlink()
        assert "on other data" in cli(f"{FOLDER} data.root=moved").err
        assert sorted(record["samples"] for record in records_in("results")) == [39, 40]

    @pytest.mark.slow
    def test_adapted_weights_load_back(self, cli):
        line = "model=pocket_gn corruption=contrast samples=320"
        cli(f"{line} method=tent lr=0.01 save_weights=true output=adapted")
        weights = record_in("adapted")["folder"] / "weights.safetensors"
        cli(f"{line} method=source model.checkpoint={weights} output=reloaded")
        cli(f"{line} method=source output=source")
        assert predictions_of("reloaded") != predictions_of("source")
        before, after = (
            from_pocket("pocket_gn", path).network.state_dict() for path in (None, weights)
        )
        moved = {key for key in before if not before[key].equal(after[key])}
        assert moved == set(record_in("adapted")["adapted"])


class TestOwnCode:
    def test_the_documented_method(self, cli):
        line = "method=confident method.momentum=0.5 corruption=fog samples=128"
        assert "Confident" in cli(line, "--config-dir", ROOT / "docs" / "example").out
        assert record_in("results")["counts"]["updates"] == 2

    def test_a_model_from_the_users_factory(self, cli):
        Path("my_models.py").write_text(
            "from torch import nn\n"
            "def build(normed=True):\n"
            "    norm = nn.LayerNorm(8) if normed else nn.Identity()\n"
            "    return nn.Sequential(nn.Flatten(), nn.Linear(3072, 8), norm, nn.Linear(8, 2))\n"
        )
        write_classes(Path("images"), ["cat", "dog"])
        line = f"{FOLDER} data.root=images model=custom model._target_=my_models.build"
        line += " model.input.size=32"
        assert "random weights" in cli(line, status=2).err
        for normed in (True, False):
            torch.save(sys.modules["my_models"].build(normed).state_dict(), f"{normed}.pt")
        assert "adapts 16 parameters in the layer 2" in cli(f"{line} model.checkpoint=True.pt").err
        without_norms = f"{line} model.checkpoint=False.pt +model.normed=false"
        assert "nothing to adapt" in cli(without_norms, status=2).err


@pytest.mark.slow
def test_training_a_pocket_model_is_reproducible(cli):
    def write_idx(name, array):
        head = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        Path(f"{name}-ubyte.gz").write_bytes(gzip.compress(head + array.tobytes()))

    for split in ("train", "t10k"):
        write_idx(f"{split}-images-idx3", random_images(130)[:, :28, :28, 0])
        write_idx(f"{split}-labels-idx1", np.full(130, 3, np.uint8))
    for name in "ab":
        assert "100.00%" in cli(f"train pocket_gn --data . --epochs 3 --output {name}").out
    assert Path("a").read_bytes() == Path("b").read_bytes()
    cli("model=pocket_gn model.checkpoint=a corruption=fog samples=4")


@pytest.mark.slow
def test_the_text_study_from_training_to_the_table(cli, text_model):
    for name in ("books.json.gz", "Electronics.jsonl.gz"):
        write_reviews(Path(name))
    cli(
        f"train distilbert --pretrained {text_model} --data books.json.gz --epochs 1 --output tuned"
        " --device cpu"
    )
    line = "-cn appendix7 model.checkpoint=tuned data.root=. seed=0 samples=4 output=out"
    out = cli(f"{line} method.entropy_threshold=2 base.entropy_threshold=2").out
    assert all(
        row in out for row in ("Filter + SSM", "Filter + TCC", "ReTTA (Filter)", "amazon_books")
    )
    assert [record["counts"]["updates"] for record in records_in("out/retta")] == [1, 1, 1]
    assert {record["settings"]["method"]["lambda1"] for record in records_in("out/retta")} == {1}
    for words in ("base=deyo", "method=tea", "method.estimator=cd", "method=memo", "method=spa"):
        line = f"data=amazon_books data.root=. model.checkpoint=tuned dry_run=true {words}"
        assert "needs an image model" in cli(line, status=2).err


def test_reports_start_without_torch_and_print_on_any_terminal(cli, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    cli("method=source corruption=fog samples=4")
    code = "from retta.cli import main; main()"
    for tool in ("report", "status"):
        command = [sys.executable, "-X", "importtime", "-c", code, tool]
        imports = subprocess.run(command, check=True, capture_output=True).stderr.split()
        assert b"retta.cli" in imports and b"torch" not in imports


@pytest.mark.slow
def test_a_timm_model_is_fine_tuned_and_runs_on_the_images_that_it_held_out(cli, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    for i in range(40):
        Path("photos", "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 24), (255 * (i % 2), i, 99)).save(f"photos/{'ab'[i % 2]}/{i}.png")
    out = cli(
        "train test_resnet.r160_in1k --data photos --size 16 --epochs 40 --output w.safetensors"
    ).out
    accuracy, words = re.search(r"([\d.]+)% on held-out data. Use it as (.*)", out).groups()
    cli(
        words,
        "method=source",
        "corruption=none",
        "data=folder",
        "data.root=photos",
        "data.list=w.held_out.txt",
    )
    record = record_in("results/runs")
    assert (record["samples"], record["accuracy"]) == (12, float(accuracy)) == (12, 100)


@pytest.mark.slow
def test_the_group_norm_network_starts_from_the_published_one(cli):
    images, labels = random_images(8), np.arange(8)
    np.savez(
        "c.npz", train_images=images, train_labels=labels, test_images=images, test_labels=labels
    )
    published = ARCHITECTURES["cifar_resnet20"]()
    published.bn1.running_var.fill_(1e-4)
    torch.save(published.state_dict(), "bn.pt")
    cli(
        "train cifar_resnet20_gn --data c.npz --pretrained bn.pt --epochs 2 --output gn.safetensors"
    )
    ours = load_file("gn.safetensors")["conv1.weight"]
    assert torch.allclose(ours, published.conv1.weight / (1e-4 + 1e-5) ** 0.5, atol=0.02)
    line = "data=cifar10 data.root=c.npz model=cifar_resnet20_gn method=source corruption=none"
    assert "retta train cifar_resnet20_gn" in cli(line, status=2).err
    cli(line, "model.checkpoint=gn.safetensors")
