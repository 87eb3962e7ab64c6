"""Images in arrays: numpy's files, CIFAR's batches, MNIST's IDX files and SVHN's."""

import hashlib
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retta.data import formats
from retta.data.dataset import Stored
from retta.data.formats import SAVE_AS_ARRAYS, format_of, wrong_format
from retta.data.labels.entries import LABEL_HEADS, Labels
from retta.data.samples import numbered_names
from retta.data.spelling import choose_split, class_order, split_in
from retta.errors import InputError, first_line, require, some_of
from retta.system.files import held_by, is_file
from retta.system.lines import opened

# A file of images has its labels in the file that is named with the second word for the first.
_NAMESAKES = [("images", "labels"), ("imgs", "labels"), ("data", "labels"), ("x", "y"), ("X", "y")]
_NAME_KEYS = ("fine_label_names", "label_names", "class_names", "classes")  # best first


def read(
    path: Path,
    split: str | int | None = None,
    labels: Path | None = None,
    severity: int | None = None,
    labelled: bool = True,
) -> Stored:
    """Read a file's images, with its labels or those beside it. A `severity` takes its fifth."""
    arrays, classes, notes = _arrays_of_split(path, split)
    others = {name: array for name, array in arrays.items() if array.ndim < 3}
    require(
        len(arrays) == len(others) + 1,
        f"{path} has no one array of images: {_shapes(arrays)}. {SAVE_AS_ARRAYS}",
    )
    images = _as_images(max(arrays.values(), key=np.ndim), path)
    require(not (others and labels), f"{path.name} has labels of its own. Leave out data.labels.")
    if labelled and not others and (labels := labels or _labels_beside(path)):
        others, classes, _ = _arrays_of_split(labels, None)
    numbers = _labels_among(others, len(images), labels or path) if labelled and others else None
    if severity:
        require(len(images) % 5 == 0, f"{path} must hold five severities of equal length.")
        rows = slice(len(images) // 5 * (severity - 1), len(images) // 5 * severity)
        images, numbers = images[rows], None if numbers is None else numbers[rows]
    return stored(images, numbers, path, notes).with_labels(stated=classes)


def stored(images: Any, numbers: Any, where: Path, notes: Sequence[str] = ()) -> Stored:
    """Gather an array of images, and one of their labels or None."""
    if numbers is None:
        found, notes = [""] * len(images), [*notes, f"{where.name} has no labels."]
    else:
        is_whole = numbers.dtype.kind in "bf" and (numbers % 1 == 0).all()
        found = (numbers.astype(np.int64) if is_whole else numbers).astype(str).tolist()
    hash_of_images = cache(lambda: hashlib.sha256(np.ascontiguousarray(images).data))

    def digests(labels: NDArray[np.int64]) -> tuple[str, str]:
        content = hash_of_images().copy()
        content.update(labels.data)
        return content.hexdigest(), content.hexdigest()

    names, labels = numbered_names(len(images)), Labels(found, where, assumptions=notes)
    sizes = [(images.shape[2], images.shape[1])]
    return Stored(names, labels, partial(_image, images), digests, lambda most: sizes)


def splits_in(path: Path) -> set[str]:
    with _arrays_in(path) as arrays:
        return set(map(split_in, arrays)) - {""}


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read MNIST's format: the number of axes in the fourth byte, their lengths, and the values."""
    with opened(path) as file:
        shape = np.frombuffer(file.read(4 * file.read(4)[3]), ">u4")
        return np.frombuffer(file.read(), np.uint8).reshape(shape)


def _arrays_of_split(
    path: Path, asked: str | int | None
) -> tuple[dict[str, Any], list[str], list[str]]:
    """Load the arrays whose names hold the split's, or all if none does. Add classes and notes."""
    with _arrays_in(path) as arrays:
        splits = sorted(set(map(split_in, arrays)) - {""})
        split = choose_split(splits or [split_in(path.name)], asked, path)
        chosen = {name: arrays[name] for name in arrays if split_in(name) == split or not splits}
        key = next((k for k in _NAME_KEYS if k in arrays and class_order(arrays[k].tolist())), "")
        classes = class_order(arrays[key].tolist()) if key else []
    chosen.pop(key, None)
    note = f"Of the splits of {path.name} ({some_of(splits)}), '{split}' is read."
    return chosen, classes, [note] if asked is None and len(splits) > 1 and split != "test" else []


@contextmanager
def _arrays_in(path: Path) -> Iterator[Mapping[str, Any]]:
    require(not path.is_dir(), f"Give the file of images, and not its folder. {held_by(path)}")
    try:
        match found := format_of(path):
            case formats.NPY:
                yield {"array": np.load(path, mmap_mode="r")}
            case formats.NPZ:
                with np.load(path) as arrays:
                    yield arrays
            case formats.IDX:
                yield {"array": read_idx(path)}
            case formats.MATLAB:
                yield _svhn(path)
            case formats.PICKLE | None:
                yield _batch(path)
            case _:
                raise wrong_format(path, found, "a file of arrays")
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Check that it is whole. {SAVE_AS_ARRAYS}"
        ) from error


def _as_images(array: Any, path: Path) -> NDArray[np.uint8]:
    """Return grey images without an axis of channels, and others with that axis last."""
    is_first = array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] not in (1, 3)
    images = np.moveaxis(array, 1, 3) if is_first else array
    require(
        images.shape[3:] in ((), (1,), (3,)) and images.size and images.dtype == np.uint8,
        f"The images in {path} are {array.dtype} {array.shape}. Save them as uint8 pixels from 0 "
        "to 255, of shape (images, height, width) or (images, height, width, 3). Other arrays "
        "reach a model as they are through retta.evaluate(data=TensorDataset(...)).",
    )
    return images[..., 0] if images.shape[3:] == (1,) else images


def _image(images: NDArray[np.uint8], index: int) -> Image.Image:
    return Image.fromarray(images[index]).convert("RGB")


def _labels_beside(path: Path) -> Path | None:
    stems = [*(path.stem.replace(*words) for words in _NAMESAKES), "labels"]
    names = [(stem + path.suffix).replace("idx3", "idx1") for stem in stems]
    return next(filter(is_file, (path.with_name(n) for n in names if n != path.name)), None)


def _labels_among(arrays: Mapping[str, Any], count: int, path: Path) -> NDArray[Any]:
    """Return the array with a value for each image, or of several the one that is named so."""
    fitting = [name for name, array in arrays.items() if array.shape in ((count,), (count, 1))]
    named = [name for name in fitting if set(name.lower().split("_")) & set(LABEL_HEADS)]
    require(
        len(named or fitting) == 1,
        f"{path} has no one array of labels for {count:,} images: {_shapes(arrays)}. Save one "
        "number for each image, as 'labels'. For one-hot labels that is argmax(axis=1).",
    )
    return np.ravel(arrays[(named or fitting)[0]])


def _shapes(arrays: Mapping[str, Any]) -> str:
    return some_of([f"{name} {array.shape}" for name, array in arrays.items()])


def _svhn(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat  # slow to import

    if not (arrays := loadmat(path)).keys() >= {"X", "y"}:
        raise wrong_format(path, formats.MATLAB, "SVHN's")
    return {"X": np.moveaxis(arrays["X"], 3, 0), "y": arrays["y"] % 10}  # the digit 0 is class 10


def _batch(path: Path) -> dict[str, Any]:
    """Read a pickled batch, with the names of its classes if they lie beside it as CIFAR's do."""
    meta = next(filter(is_file, map(path.with_name, ("batches.meta", "meta"))), None)
    batch = (_unpickled(meta) if meta else {}) | _unpickled(path)
    side = math.isqrt(batch["data"][0].size // 3)
    labels = batch["fine_labels" if "fine_labels" in batch else "labels"]
    names = {key: np.array(batch[key]) for key in _NAME_KEYS if key in batch}
    return {"data": batch["data"].reshape(-1, 3, side, side), "labels": np.array(labels), **names}


def _unpickled(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        items = _ArraysOnly(file, encoding="latin1").load().items()
    return {key.decode() if isinstance(key, bytes) else key: item for key, item in items}


class _ArraysOnly(pickle.Unpickler):
    """Builds numpy arrays and nothing else, though a pickle can call any function."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "encode": str.encode,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"it holds more than arrays ({module}.{name})")
        return allowed[name]
