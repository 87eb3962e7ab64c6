"""Sets in Hugging Face's formats give what the datasets package gives, and what a folder does."""

import hashlib
import io
import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retta
from retta.data.domain import Domain
from retta.data.folder import Folder, HuggingFace
from retta.data.images import DamagedImage
from retta.data.listing import FileLists
from retta.data.samples import UNLABELLED, InputSpec
from retta.data.torch_datasets import TorchDatasets
from tests.data.support import needs_of, opened, pixels_of, refusal, write_turned
from tests.support import WNIDS, outcomes_in, write_classes, write_garments

CLASSES = ["owl", "cat", "dog"]  # not in sorted order
LABELS = [1, 1, 2, 2, 0, 0]


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    """The package, with a cache of its own. Local files must be read with no network."""
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"asked {host}"))
    return datasets


@pytest.fixture
def images(tmp_path):
    return sorted(write_classes(tmp_path / "images", CLASSES).rglob("*.JPEG"))


@pytest.fixture
def make(datasets, images):
    def make(labels=LABELS, names=CLASSES, **columns):
        cells = [{"bytes": path.read_bytes(), "path": path.name} for path in images]
        made = datasets.Dataset.from_dict({"image": cells, "label": labels, **columns})
        made = made.cast_column("label", datasets.ClassLabel(names=names))
        return made.cast_column("image", datasets.Image())

    return make


def hf(root, classes=3, **options):
    return opened(HuggingFace(FileLists(), str(root), **options), classes)


def as_one_file(dataset, folder):
    dataset.to_parquet(folder / "set [1].parquet")
    return folder / "set [1].parquet"


def as_the_hub_holds_it(dataset, folder):
    (folder / "data").mkdir()
    dataset.select([0]).to_parquet(folder / "data/train-00000-of-00001.parquet")
    for shard in (0, 1):
        dataset.shard(2, shard).to_parquet(folder / f"data/test-0000{shard}-of-00002.parquet")
    return folder


def as_a_pattern(dataset, folder):
    return as_the_hub_holds_it(dataset, folder) / "data/test-*.parquet"


def as_saved(dataset, folder):
    dataset.save_to_disk(folder, num_shards=2)
    return folder


def as_saved_splits(dataset, folder):
    sys.modules["datasets"].DatasetDict(train=dataset.select([0]), validation=dataset).save_to_disk(
        folder
    )
    return folder


def as_one_arrow_file(dataset, folder):
    dataset.save_to_disk(folder)
    return next(folder.glob("*.arrow"))


@pytest.mark.parametrize(
    "write",
    [as_one_file, as_the_hub_holds_it, as_a_pattern, as_saved, as_saved_splits, as_one_arrow_file],
)
def test_each_form_gives_the_packages_images_and_labels(make, tmp_path, write):
    (folder := tmp_path / "set").mkdir()
    samples = hf(write(dataset := make(site=list("aabbcc")), folder))
    assert np.array_equal(pixels_of(samples), [item["image"] for item in dataset])
    assert (samples.labels.tolist(), samples.class_names) == (LABELS, CLASSES)
    assert (samples.names[0], samples.columns) == ("1_0.JPEG", {"site": list("aabbcc")})
    assert pickle.loads(pickle.dumps(samples.read))(5).tobytes() == samples.read(5).tobytes()


def test_webdataset_shards_and_plain_tables_also_with_data_folder(images, tmp_path):
    write_shard(tmp_path / "val-0.tar", images, ["jpg"] * 6)
    frame = pd.DataFrame({"jpeg": [path.read_bytes() for path in images], "target": LABELS})
    frame.to_parquet(tmp_path / "bytes.parquet")
    frame.assign(jpeg=[str(p.relative_to(tmp_path)) for p in images]).to_parquet(
        tmp_path / "paths.parquet"
    )
    expected = pixels_of(opened(Folder(FileLists(), tmp_path / "images")))
    for name in ("val-0.tar", "bytes.parquet", "paths.parquet"):
        samples = opened(Folder(FileLists(), tmp_path / name))
        assert np.array_equal(pixels_of(samples), expected) and samples.labels.tolist() == LABELS


def test_a_folder_of_images_is_turned_and_labelled_as_the_package_does(datasets, tmp_path):
    write_classes(tmp_path / "set/train", CLASSES, each=1)
    upright = write_turned(tmp_path / "set/test/owl/a.png", 6)
    samples = opened(HuggingFace(FileLists(), str(tmp_path / "set")), size=8)
    assert (samples.labels.tolist(), samples.read(0).tobytes()) == ([2], upright.tobytes())


def test_splits_by_file_or_by_column(make, tmp_path):
    (folder := tmp_path / "set").mkdir()
    data = HuggingFace(FileLists(), str(as_the_hub_holds_it(make(), folder)), clean="train")
    assert "(train, test), 'test' is read" in opened(data).assumptions[0]
    assert len(list((tmp_path / "cache").rglob("*.arrow"))) == 1  # the other split is left alone
    assert data.labelled_source(needs_of(3)).labels.tolist() == [1]
    assert "from: test, train" in refusal(hf, folder, split="val")
    file = as_one_file(make(split=["train", "test", "val"] * 2), tmp_path)
    assert (hf(file).labels.tolist(), hf(file, split="val").labels.tolist()) == ([1, 0], [2, 0])
    assert np.array_equal(pixels_of(hf(file)), pixels_of(hf(file, split="all"))[[1, 4]])


def test_splits_in_the_paths_of_files_or_in_a_class_label(datasets, make, images, tmp_path):
    make().to_parquet(tmp_path / "train-00000.parquet")
    make().select([2]).to_parquet(tmp_path / "test-00000.parquet")
    assert hf(tmp_path / "*.parquet").labels.tolist() == [2]
    splits = ["train", "train", "test"] * 2
    frame = pd.DataFrame({"image": [p.read_bytes() for p in images], "y": LABELS, "split": splits})
    frame.to_parquet(tmp_path / "parted", partition_cols=["split"])
    assert hf(tmp_path / "parted").labels.tolist() == [2, 0]
    numbered = make(split=splits).cast_column("split", datasets.ClassLabel(names=["train", "test"]))
    assert hf(as_one_file(numbered, tmp_path)).labels.tolist() == [2, 0]


def test_hidden_test_labels_give_way_to_the_validation_split(datasets, make, tmp_path):
    splits = {"validation": make(), "test": make([-1] * 6, site=list("aabbcc"))}
    datasets.DatasetDict(splits).save_to_disk(folder := tmp_path / "set")
    assert hf(folder).labels.tolist() == LABELS
    assert set(hf(folder, split="test").labels) == {UNLABELLED}


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_class_that_the_test_split_lacks_shifts_no_label(images, tmp_path, suffix):
    frame = pd.DataFrame({"image": [p.read_bytes() for p in images[:3]], "label": CLASSES})
    write = pd.DataFrame.to_parquet if suffix == "parquet" else pd.DataFrame.to_feather
    write(frame, tmp_path / f"train.{suffix}")
    write(frame[:1], tmp_path / f"test.{suffix}")
    assert hf(tmp_path / f"*.{suffix}").labels.tolist() == [2]


def test_each_shard_numbers_its_classes_in_its_own_way(make, tmp_path):
    make().to_parquet(tmp_path / "a.parquet")
    make([2 - label for label in LABELS], CLASSES[::-1]).to_parquet(tmp_path / "b.parquet")
    assert hf(tmp_path / "*.parquet", CLASSES).labels.tolist() == LABELS * 2


def test_numbered_folders_are_labelled_by_their_numbers(tmp_path):
    root = write_classes(tmp_path / "set", list(map(str, range(11))), each=1)
    samples = hf(root, 11)
    assert samples.labels.tolist() == [int(name.partition("/")[0]) for name in samples.names]


def write_shard(path, images, suffixes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for image, label, suffix in zip(images, LABELS, suffixes, strict=False):
            archive.add(image, f"{path.stem}-{image.stem}.{suffix}")
            (member := tarfile.TarInfo(f"{path.stem}-{image.stem}.cls")).size = 1
            archive.addfile(member, io.BytesIO(b"%d" % label))


def test_clip_benchmarks_folder_and_a_range_of_shards(images, tmp_path):
    for name in ("test/00", "test/01", "train/00"):
        write_shard(shard := tmp_path / f"set/{name}.tar", images, ["webp"] * 3)
        shard.with_name("nshards.txt").write_text("2")
    (tmp_path / "set/classnames.txt").write_text("\n".join(CLASSES))
    assert hf(tmp_path / "set", sorted(CLASSES)).labels.tolist() == [0, 0, 1] * 2
    assert hf(tmp_path / "set/test/{00..01}.tar").labels.tolist() == [1, 1, 2] * 2
    assert "02.tar" in refusal(hf, tmp_path / "set/test/{00..02}.tar")


@pytest.mark.parametrize("suffixes", [["png"] * 5 + ["jpg"], ["JPEG", "png"] * 3])
def test_a_shard_may_mix_image_formats(images, tmp_path, suffixes):
    write_shard(tmp_path / "mixed.tar", images, suffixes)
    samples, files = hf(tmp_path / "mixed.tar"), opened(Folder(FileLists(), tmp_path / "images"))
    assert np.array_equal(pixels_of(samples), pixels_of(files))
    assert samples.labels.tolist() == LABELS


def test_its_class_names_are_matched_with_the_models(make, tmp_path):
    file = as_one_file(make(), tmp_path)
    assert hf(file, ["ant", "cat", "dog", "owl"]).labels.tolist() == [1, 1, 2, 2, 3, 3]
    assert "3 classes (cat, dog, owl) and the model has 1000" in refusal(hf, file, 1000)
    as_one_file(make(names=list(WNIDS)), tmp_path)
    assert hf(file, 1000).labels.tolist() == [217, 217, 701, 701, 0, 0]
    as_one_file(make([-1] * 6), tmp_path)
    assert set(hf(file).labels) == {UNLABELLED}


def test_its_identity_follows_the_data_and_not_its_place(make, images, tmp_path):
    before = hf(file := as_one_file(make(), tmp_path))
    moved = hf(shutil.copy(file, tmp_path / "moved.parquet"))
    assert (moved.fingerprint, moved.contents) == (before.fingerprint, before.contents)
    images[0].write_bytes(bytes(images[0].stat().st_size))
    damaged = hf(as_one_file(make(), tmp_path))
    assert damaged.contents != before.contents
    with pytest.raises(DamagedImage, match="image in row 0"):
        damaged.read(0)


def test_a_job_needs_neither_the_hub_nor_the_package(make, tmp_path, monkeypatch):
    root = str(as_one_file(make(), tmp_path))
    first = opened(HuggingFace(files := FileLists(), root))
    files.save(tmp_path / "saved")
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert opened(HuggingFace(FileLists(tmp_path / "saved"), root)).contents == first.contents
    assert "pip install datasets" in refusal(hf, root)


def test_text(tmp_path):
    pd.DataFrame({"idx": [0, 1], "sentence": ["good", "bad"], "label": [1, 0]}).to_parquet(
        file := tmp_path / "validation.parquet"
    )
    data = HuggingFace(FileLists(), str(file))
    samples = data.open(InputSpec(2, None), Domain("none"), 0)
    assert (samples.read(1), samples.labels.tolist()) == ("bad", [1, 0])
    assert "text model" in refusal(opened, data, 2)
    assert "corruption=none" in refusal(opened, data, 2, "fog")


def test_a_dataset_of_the_package_in_python(make):
    samples = opened(TorchDatasets({"day": make()}), sorted(CLASSES), "day")
    assert samples.labels.tolist() == [0, 0, 1, 1, 2, 2]


def test_what_cannot_be_read_is_named(tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1\0")
    np.save(tmp_path / "images.npy", np.zeros(1))
    pd.DataFrame({"pixels": [[1, 2]], "label": [0]}).to_parquet(tmp_path / "numbers.parquet")
    for name, words in {
        "cut.parquet": "cannot read .*cut.parquet",
        "absent.parquet": "There is no",
        "images.npy": "numpy array.* data=arrays",
        "numbers.parquet": "among pixels, label",
    }.items():
        assert re.search(words, refusal(hf, tmp_path / name))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_reading_leaves_nothing_in_memory(tmp_path, images):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    padded = [images[0].read_bytes() + bytes([row]) * 2**19 for row in range(80)]
    pd.DataFrame({"image": padded}).to_parquet(tmp_path / "large.parquet")
    data = HuggingFace(files := FileLists(), str(tmp_path / "large.parquet"))
    opened(data).read(0)
    samples, before = opened(HuggingFace(files, data.root)), resident()
    assert len(pixels_of(samples)) == 80
    assert resident() - before < 10 * 2**20  # of the 40 MiB that were read


CARD = """---
configs:
- config_name: small
  data_files:
  - {split: train, path: data/train-*}
  - {split: test, path: data/test-*}
dataset_info:
- config_name: small
  features:
  - {name: image, dtype: image}
  - name: label
    dtype: {class_label: {names: {'0': owl, '1': cat, '2': dog}}}
  splits:
  - {name: train, num_examples: 1}
  - {name: test, num_examples: 6}
---
"""
CLIENT = """
import sys
sys.addaudithook(lambda event, given: event == "socket.getaddrinfo" and {"127.0.0.1": 0}[given[0]])
import datasets
from retta.data.folder import HuggingFace
from retta.data.listing import FileLists
datasets.config.USE_PARQUET_EXPORT = False  # which another host serves
data = HuggingFace(FileLists(), "someone/pets", subset="small")
print(data.typical().labels.found, data.class_names())
"""


@pytest.mark.slow
def test_a_set_on_a_hub_fetches_only_its_test_split(images, tmp_path):
    """Its class names are in its card alone. The hub is a small one on the loopback interface."""
    frame = pd.DataFrame(
        {"image": [{"bytes": p.read_bytes(), "path": None} for p in images], "label": LABELS}
    )
    files = {"README.md": CARD.encode(), "data/train-0.parquet": frame[:1].to_parquet()}
    files["data/test-0.parquet"] = frame.to_parquet()
    entries = [{"type": "file", "path": n, "size": len(c), "oid": "1"} for n, c in files.items()]
    entries.append({"type": "directory", "path": "data", "oid": "2"})
    fetched, commit = set(), "a" * 40

    class Hub(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, _, query = self.path.replace("%2F", "/").partition("?")
            name = re.sub(r".*/(resolve|tree)/\w+/?", "", path)
            if "/resolve/" in path:
                body = files.get(name)
                fetched.add(name if self.command == "GET" else "")
            elif "/tree/" in path:
                is_deep = "recursive=true" in query.lower()
                inside = [e for e in entries if is_deep or e["path"].rpartition("/")[0] == name]
                body = json.dumps([e for e in inside if e["path"].startswith(name)]).encode()
            else:
                info = {"id": "someone/pets", "sha": commit, "siblings": []}
                body = json.dumps(entries if "paths-info" in path else info).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("X-Error-Code", "EntryNotFound" if body is None else "")
            self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body or b"")

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        env = {key: os.environ.get(key, "") for key in ("PATH", "PYTHONPATH")}
        env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
        }
        client = subprocess.run(
            [sys.executable, "-c", CLIENT], env=env, capture_output=True, text=True
        )
        hub.shutdown()
    assert client.stdout == f"{list(map(str, LABELS))} {CLASSES}\n", client.stderr
    assert {name for name in fetched if name.startswith("data/")} == {"data/test-0.parquet"}


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_result_of_a_folder(cli, datasets, monkeypatch):
    rows = sorted(write_garments(Path("folder"), 24))
    cells = [{"bytes": Path("folder", path).read_bytes(), "path": path} for path, _ in rows]
    pd.DataFrame({"image": cells, "label": [int(name) for _, name in rows]}).to_parquet(
        "set.parquet"
    )
    line = "method=tent corruption=fog batch_size=4 checkpoint_seconds=0"
    cli(f"{line} data=folder data.root=folder output=files")
    step = retta.Tent.step

    def stopping(self, inputs):
        if self.learner.counts["steps"] == 3:
            signal.raise_signal(signal.SIGINT)
        return step(self, inputs)

    with monkeypatch.context() as patch:
        patch.setattr(retta.Tent, "step", stopping)
        cli(f"{line} data=hf data.root=set.parquet output=table", status=130)
    cli(f"{line} data=hf data.root=set.parquet output=table workers=2")
    (files,), (table,) = (outcomes_in(folder).values() for folder in ("files", "table"))
    assert (files[0]["predictions"], *files[1:]) == (table[0]["predictions"], *table[1:])
