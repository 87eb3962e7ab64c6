"""Small files for tests to run on, and ways to read what the runs leave."""

import importlib
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from retta.data.arrays import Pocket
from retta.data.domain import Domain
from retta.data.images import Crop
from retta.data.samples import InputSpec

WNIDS = {"n01440764": 0, "n02102040": 217, "n03888257": 701}
# Each applies to the methods that have it, so that the slow ones take moments.
QUICK = {
    "memo": "method.views=2",
    "tea": "method.steps=2 method.buffer_size=20",
    "eata": "method.fisher_samples=16",
    "rdumb": "method.period=2",
    "roid": "method.window=2",
    "cmf": "method.window=2",
    "rotta": "method.capacity=6 method.period=5",
    "note": "method.capacity=6 method.period=5",
    "foa": "method.source_samples=8 method.population=6",
}


def slow_but(cases, *quick):
    """The parameters of a test whose other cases are left to `make test-all`."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def records_in(folder):
    paths = sorted(Path(folder).rglob("result.json"))
    return [json.loads(path.read_text()) | {"folder": path.parent} for path in paths]


def record_in(folder):
    (record,) = records_in(folder)
    return record


def outcomes_in(folder):
    """All that must not depend on how a run was split up or launched."""
    return {
        str(record["folder"].relative_to(folder)): (
            record["hashes"],
            record["accuracy"],
            record["counts"],
            (record["folder"] / "trace.csv").read_text(),
        )
        for record in records_in(folder)
    }


@contextmanager
def user_modules(folder):
    """Yield a function that writes modules by name, and forgets them as a new process would."""
    written = set()

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in written]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def write(**sources):
        for name, source in sources.items():
            path = folder / f"{name.replace('.', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
            written.add(name.partition(".")[0])
        forget()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # two edits can fall within one second
        patch.setattr(sys, "path", [str(folder), *sys.path])
        yield write
        forget()


def write_image(path, seed=0, size=(32, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, "JPEG" if path.suffix.lower() != ".png" else "PNG")


def random_images(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)


def write_classes(root, classes=WNIDS, each=2):
    for number, name in enumerate(classes):
        for i in range(each):
            write_image(root / name / f"{number}_{i}.JPEG", seed=100 * number + i)
    return root


def write_garments(root, count=40, names=tuple("0123456789")):
    """Pocket images as PNG files in class folders. Returns each one's path and class."""
    samples, rows = Pocket().open(InputSpec(10, Crop(32, 32)), Domain("none"), 0), []
    for index in range(count):
        name = names[samples.labels[index]]
        (root / name).mkdir(parents=True, exist_ok=True)
        samples.read(index).save(root / name / f"{index:03d}.png")
        rows.append((f"{name}/{index:03d}.png", name))
    return rows


def write_reviews(path, count=40):
    texts = ["very bad", "not very good book", "good", "very very good book"]
    rows = ({"overall": (1, 2, 4, 5)[i % 4], "reviewText": texts[i % 4]} for i in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def require_command(*words, reason):
    try:
        subprocess.run(words, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(reason)
