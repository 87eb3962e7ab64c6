"""CIFAR's clean test images, as its authors released them for Python or as one .npz file."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retta.errors import InputError, first_line, require
from retta.files import is_file

SIDE = 32
_NPZ_KEYS = (("test_images", "test_labels"), ("x_test", "y_test"), ("images", "labels"))


def clean_forms(classes: int) -> str:
    return (
        f"the unpacked folder {_batch_path(classes).parent} that torchvision downloads, "
        "a folder with a folder of images for each class, or an .npz file with the arrays "
        "test_images and test_labels"
    )


def find_clean_file(place: Path, classes: int) -> Path | None:
    batch = _batch_path(classes)
    return next(filter(is_file, (place, place / batch.name, place / batch)), None)


def read_clean(path: Path, classes: int) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    try:
        images, labels = _npz(path) if path.suffix.lower() == ".npz" else _batch(path)
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"Cannot read CIFAR's test images from {path}: {first_line(error)}. "
            f"Give as data.clean {clean_forms(classes)}."
        ) from error
    shape = len(labels), SIDE, SIDE, 3
    require(
        len(labels) and images.shape == shape and images.dtype == np.uint8,
        f"The images in {path} are {images.dtype} {images.shape}. Save them as uint8 {shape}.",
    )
    require(
        labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < classes,
        f"The labels in {path} are not whole numbers below {classes}. Is it CIFAR-{classes}?",
    )
    return images, labels


def _batch_path(classes: int) -> Path:
    return Path("cifar-100-python/test" if classes == 100 else "cifar-10-batches-py/test_batch")


def _npz(path: Path) -> tuple[Any, Any]:
    with np.load(path) as arrays:
        for images, labels in _NPZ_KEYS:
            if images in arrays and labels in arrays:
                return arrays[images], arrays[labels].ravel()
    raise ValueError("it lacks the arrays")


def _batch(path: Path) -> tuple[Any, Any]:
    with path.open("rb") as file:
        batch = _ArraysOnly(file, encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: own for key, own in batch.items()}
    labels = batch["fine_labels" if "fine_labels" in batch else "labels"]
    return batch["data"].reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1), np.array(labels).ravel()


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function. This one builds numpy arrays and nothing else."""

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
