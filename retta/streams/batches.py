"""A stream of batches that can start anywhere."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from retta.data.images import DamagedImage
from retta.data.samples import Samples
from retta.streams.decoding import decoded
from retta.streams.originals import packed
from retta.system.hardware import choose_workers

_BYTES_PER_INPUT = 3 * 224 * 224


class Batch(NamedTuple):
    inputs: Tensor | None  # encoded; None if every input was damaged
    parts: Tensor  # for each input, which of the stream's parts it is from
    indices: Tensor  # and its place there
    damaged: list[tuple[int, int, str]]  # the part, the place and the message of each
    originals: tuple[Tensor, list[tuple[int, int]]] | None = None  # packed


@dataclass(frozen=True, eq=False)
class Stream(Dataset[Batch]):
    """The inputs of one leg, in batches. It has a part for each of the leg's domains."""

    parts: Sequence[Samples]
    places: NDArray[np.int64]  # rows of a part and an index into it
    batch_size: int
    encode: Callable[[Sequence[Any]], Tensor]
    skip_damaged: bool = False
    originals: Sequence[Samples] = ()  # the parts before their images were cut, if wanted

    def __len__(self) -> int:
        return math.ceil(len(self.places) / self.batch_size)

    def __getitem__(self, step: int) -> Batch:
        read, taken, damaged = [], [], []
        start = step * self.batch_size
        for part, index in self.places[start : start + self.batch_size].tolist():
            try:
                read.append(self.parts[part].read(index))
                taken.append((part, index))
            except DamagedImage as error:
                damaged.append((part, index, str(error)))
        parts, indices = torch.tensor(taken).view(-1, 2).unbind(1)
        batch = Batch(self.encode(read) if read else None, parts.clone(), indices.clone(), damaged)
        whole = [self.originals[part].read(index) for part, index in taken if self.originals]
        return batch._replace(originals=packed(whole)) if whole else batch

    def count(self, part: int) -> int:
        """Return how many of the stream's inputs are from this part."""
        return int((self.places[:, 0] == part).sum())

    def labels(self, batch: Batch) -> Tensor:
        places = zip(batch.parts.tolist(), batch.indices.tolist(), strict=True)
        return torch.tensor([int(self.parts[part].labels[index]) for part, index in places])

    def batches(self, start: int, device: torch.device, workers: int | None) -> Iterator[Batch]:
        """Yield the batches from step `start` on."""
        workers = choose_workers(workers, device, self.batch_size * _BYTES_PER_INPUT)
        for batch in decoded(self, range(start, len(self)), workers, device.type == "cuda"):
            if batch.damaged and not self.skip_damaged:
                raise DamagedImage(f"{batch.damaged[0][2]} Replace it, or set skip_damaged=true.")
            yield batch
