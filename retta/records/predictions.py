"""What a cell keeps of each input, so that questions can be asked after the run.

The arrays are NumPy files with a row for each input, in stream order. The inputs' paths are the
same for many cells, so they stand once in the output folder, and each cell points to them.
"""

import csv
import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from retta.system.files import replacing, size_of, spreadsheet_text, write_atomically
from retta.system.hashing import digest

ANSWERS = "predictions.npy"
LOGITS = "logits.npy"
FEATURES = "features.npy"
CHANGED = "changed.csv"
INPUTS_POINTER = "inputs.txt"

CONFIDENCE_STEPS = 2**16 - 1  # a confidence is stored as a whole number of these
_CHUNK = 2**16  # rows that are in memory at once
_MOST_WAITING = 2**18  # bytes


@dataclass(frozen=True)
class Inputs:
    """The inputs of one domain, by their index there."""

    paths: Sequence[str]
    class_names: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a manifest's other ones

    def class_name(self, number: int) -> str:
        return self.class_names[number] if 0 <= number < len(self.class_names) else ""


class GrowingArray:
    """A NumPy file that gains rows, and can be cut back to the size that a checkpoint noted."""

    def __init__(self, path: Path, dtype: DTypeLike, keep: int = 0) -> None:
        self.path, self._dtype = path, np.dtype(dtype)
        self._waiting = bytearray()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, keep)
        self._row_shape: tuple[int, ...] | None = None
        if keep:
            with path.open("rb") as file:
                np.lib.format.read_magic(file)
                self._row_shape = np.lib.format.read_array_header_1_0(file)[0][1:]

    def add(self, rows: ArrayLike) -> None:
        rows = np.asarray(rows, self._dtype)
        if self._row_shape is None:
            self._row_shape = rows.shape[1:]
            self._waiting += self._header(0)
        if rows.shape[1:] != self._row_shape:
            raise ValueError(f"{self.path} has rows of {self._row_shape}, not {rows.shape[1:]}.")
        self._waiting += rows.tobytes()
        if len(self._waiting) > _MOST_WAITING:
            self._append()

    def flush(self) -> int:
        """Make the file a whole array of every row so far, and return its size."""
        self._append()
        size = size_of(self.path)
        if self._row_shape is not None:
            row_bytes = self._dtype.itemsize * int(np.prod(self._row_shape))
            with self.path.open("r+b") as file:
                file.write(self._header((size - len(self._header(0))) // row_bytes))
                file.flush()
                os.fsync(file.fileno())
        return size

    def _append(self) -> None:
        with self.path.open("ab") as file:
            file.write(self._waiting)
        self._waiting.clear()

    def _header(self, rows: int) -> bytes:
        """NumPy pads a header, so that it keeps its length as the first axis grows."""
        shape = (rows, *(self._row_shape or ()))
        description = np.lib.format.dtype_to_descr(self._dtype)
        header = io.BytesIO()
        facts = {"descr": description, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, facts)
        return header.getvalue()


class PredictionWriter:
    """Appends each batch's answers to a cell's files.

    Args:
        unadapted, logits, features: whether `add` will be given these too.
        sizes: what `flush` returned at the checkpoint that the cell resumes from.
    """

    def __init__(
        self,
        folder: Path,
        classes: int,
        *,
        unadapted: bool = False,
        logits: bool = False,
        features: bool = False,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        number = "<i2" if classes <= 2**15 else "<i4"
        fields = [("index", "<u4"), ("label", number), ("prediction", number)]
        fields.append(("confidence", "<u2"))
        if unadapted:
            fields.append(("unadapted", number))
        self._answer = np.dtype(fields)
        types: dict[str, DTypeLike] = {ANSWERS: self._answer}
        if logits:
            types[LOGITS] = "<f4"
        if features:
            types[FEATURES] = "<f4"
        self._arrays = {
            name: GrowingArray(folder / name, dtype, (sizes or {}).get(name, 0))
            for name, dtype in types.items()
        }

    def add(
        self,
        indices: ArrayLike,
        labels: ArrayLike,
        predictions: ArrayLike,
        confidences: ArrayLike,
        *,
        unadapted: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> None:
        """Take one batch. A label below 0 is none, and so is a prediction below 0."""
        answers = np.zeros(np.size(indices), self._answer)
        answers["index"] = indices
        answers["label"] = labels
        answers["prediction"] = predictions
        answers["confidence"] = np.rint(np.asarray(confidences) * CONFIDENCE_STEPS)
        if has_unadapted(answers):
            answers["unadapted"] = unadapted
        rows: dict[str, Any] = {ANSWERS: answers, LOGITS: logits, FEATURES: features}
        for name, array in self._arrays.items():
            array.add(rows[name])

    def flush(self) -> dict[str, int]:
        """Put every row on the disk, and return each file's size by its name."""
        return {name: array.flush() for name, array in self._arrays.items()}


def write_inputs(folder: Path, output: Path, inputs: Inputs) -> None:
    """Store the inputs under `output`, unless they are there, and point the cell to them."""
    content = {
        "paths": list(inputs.paths),
        "class_names": list(inputs.class_names),
        "columns": {name: list(values) for name, values in inputs.columns.items()},
    }
    path = output / "inputs" / f"{digest(content)[:16]}.json.gz"
    if not path.exists():
        write_atomically(path, gzip.compress(json.dumps(content).encode(), 6, mtime=0))
    if inputs_file(folder) != path.resolve():
        pointer = os.path.relpath(path.resolve(), folder.resolve())
        write_atomically(folder / INPUTS_POINTER, f"{pointer}\n".encode())


def inputs_file(folder: Path) -> Path | None:
    """Return the file that a cell points to for its inputs."""
    try:
        return (folder / (folder / INPUTS_POINTER).read_text().strip()).resolve()
    except (OSError, ValueError):
        return None


def read_inputs(path: Path | None) -> Inputs | None:
    """Return what `write_inputs` stored, or None if the file is missing or torn."""
    try:
        return Inputs(**json.loads(gzip.decompress(path.read_bytes()))) if path else None
    except (OSError, EOFError, ValueError, zlib.error):
        return None


def read_array(folder: Path, name: str, samples: int) -> NDArray[Any] | None:
    """Map one of a cell's arrays into memory. Return None unless it has all `samples` rows."""
    try:
        array = np.load(folder / name, mmap_mode="r")
    except (OSError, EOFError, ValueError):
        return None
    return array if len(array) == samples else None


def has_unadapted(answers: NDArray[np.void]) -> bool:
    return "unadapted" in (answers.dtype.names or ())


def summarise(folder: Path, samples: int) -> dict[str, float]:
    """Return what a record holds of a cell's answers, so that tables need not open them.

    `classes_used` is a count, and the others are percentages.
    """
    answers = read_array(folder, ANSWERS, samples)
    if answers is None or not samples:
        return {}
    classes = 1 + max(0, int(answers["label"].max()), int(answers["prediction"].max()))
    labelled, correct, predicted = np.zeros((3, classes))
    agreed = 0
    for chunk in _chunks(answers):
        labels, guesses = chunk["label"], chunk["prediction"]
        labelled += np.bincount(labels[labels >= 0], minlength=classes)
        correct += np.bincount(labels[(labels >= 0) & (labels == guesses)], minlength=classes)
        predicted += np.bincount(guesses[guesses >= 0], minlength=classes)
        if has_unadapted(answers):
            agreed += int(((guesses >= 0) & (guesses == chunk["unadapted"])).sum())
    summary = {
        "confidence": 100 * answers["confidence"].mean() / CONFIDENCE_STEPS,
        "classes_used": np.count_nonzero(predicted),
    }
    if labelled.any():
        by_class = 100 * correct[labelled > 0] / labelled[labelled > 0]
        summary |= {"balanced_accuracy": by_class.mean(), "worst_class_accuracy": by_class.min()}
    if has_unadapted(answers):
        summary["agreement"] = 100 * agreed / samples
    return {name: round(float(value), 6) for name, value in summary.items()}


def write_changed(folder: Path, samples: int, inputs: Inputs) -> int:
    """List the inputs whose answer is not the unadapted model's, and return their number."""
    answers = read_array(folder, ANSWERS, samples)
    count = 0
    with replacing(folder / CHANGED) as file:
        file.write(b"path,unadapted,unadapted_class,prediction,class,confidence\n")
        for chunk in _chunks(answers) if answers is not None else ():
            changed = chunk[chunk["prediction"] != chunk["unadapted"]]
            count += len(changed)
            lines = io.StringIO()
            csv.writer(lines, lineterminator="\n").writerows(
                (
                    spreadsheet_text(inputs.paths[index]),
                    before,
                    spreadsheet_text(inputs.class_name(before)),
                    after,
                    spreadsheet_text(inputs.class_name(after)),
                    f"{confidence / CONFIDENCE_STEPS:.4f}",
                )
                for index, _, after, confidence, before in changed.tolist()
            )
            file.write(lines.getvalue().encode(errors="surrogateescape"))
    return count


def _chunks(answers: NDArray[np.void]) -> Iterator[NDArray[np.void]]:
    return (answers[start : start + _CHUNK] for start in range(0, len(answers), _CHUNK))
