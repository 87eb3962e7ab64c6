"""The base of the methods that classify each image by random crops of it."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require, require_count, require_range
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.methods.method import OnStoredStatistics
from retta.methods.parts.augmix import augmix, random_box
from retta.methods.parts.views import Augmenting, on_host

# From an image, a count, their height and width, and a generator, to that many views.
Augment = Callable[[Tensor, int, Sequence[int], torch.Generator], Tensor]


def random_crops(
    image: Tensor, count: int, size: Sequence[int], generator: torch.Generator
) -> Tensor:
    """Cut boxes of 8 to 100% of the area, scale them to `size`, and mirror half of them."""
    rng, (height, width), crops = on_host(generator), image.shape[1:], []
    for _ in range(count):
        left, top, across, down = random_box(width, height, rng)
        box = image[None, :, top : top + down, left : left + across]
        crop = F.interpolate(box, list(size), mode="bilinear", antialias=True)
        crops.append(crop.flip(3) if rng.random() < 0.5 else crop)
    return torch.cat(crops)


@dataclass(frozen=True)
class Cropping(Augmenting, OnStoredStatistics):
    """A method that looks at each image as the model would get it, and at `views` − 1 crops.

    The crops are cut from the `originals` if its caller gives those, or else from the inputs.

    Args:
        share: of the views that count, those of lowest entropy. At least one does.
        augmix: whether each crop is also mixed with augmented copies of itself.
        augment: makes the crops.
    """

    views: int = 64
    share: float = 0.1
    augmix: bool = False
    augment: Augment = random_crops

    def __post_init__(self) -> None:
        require(isinstance(self.learner, Learner), "A method takes a learner, not a model.")
        require_count("views", self.views)
        require_range("share", self.share, 0, 1)

    @abstractmethod
    def step(self, inputs: Tensor, originals: Iterable[Tensor] | None = None) -> Tensor:
        """Predict. `originals` are normalised as the inputs are, and may have any size."""

    @property
    def needs_images(self) -> bool:
        return self.views > 1

    @property
    def needs_originals(self) -> bool:
        return self.views > 1

    def update_period(self, batch_size: int) -> int:
        return 1 if self.views > 1 else batch_size

    def check_inputs(self, inputs: Tensor) -> None:
        require(
            inputs.ndim == 4 or self.views == 1,
            f"{type(self).__name__} crops images. For other inputs set views=1.",
        )
        if self.augmix:
            super().check_inputs(inputs)

    @property
    def kept(self) -> int:
        return max(1, int(self.share * self.views))

    def views_of(self, inputs: Tensor, originals: Iterable[Tensor] | None) -> Iterator[Tensor]:
        """Yield one image's views at a time, so that memory does not grow with the batch."""
        if self.views == 1:
            yield from inputs.split(1)
            return
        for image, original in zip(inputs, inputs if originals is None else originals, strict=True):
            generator = self.learner.generator("views")
            crops = self.augment(original, self.views - 1, image.shape[1:], generator)
            if self.augmix:
                crops = self.augmented(crops, partial(augmix, count=len(crops), fill=0))
            yield torch.cat([image[None], crops])


def surest_first(logits: Tensor) -> Tensor:
    """Return the rows' indices, by rising entropy."""
    return entropy(logits.detach()).argsort(stable=True)
