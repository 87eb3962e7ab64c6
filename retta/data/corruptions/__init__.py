"""The 15 + 4 corruptions of Hendrycks and Dietterich (2019), rebuilt from their description.

Each is a function of a square RGB image in [0, 1], a random generator and its parameters.
"""

import numpy as np
from PIL import Image

from retta.data.corruptions import blur, digital, noise, weather
from retta.data.corruptions.filters import to_bytes
from retta.data.corruptions.strengths import STRENGTHS
from retta.data.domain import ALL_CORRUPTIONS
from retta.errors import require_choice

_FUNCTIONS = vars(noise) | vars(blur) | vars(weather) | vars(digital)


def corrupt(image: Image.Image, name: str, severity: int, strength: str, seed: int) -> Image.Image:
    """Corrupt at "imagenet" or "cifar" strength. ImageNet-C's last step, a JPEG, is not taken."""
    require_choice("corruption", name, ALL_CORRUPTIONS)
    require_choice("severity", severity, range(1, 6))
    parameters = np.atleast_1d(np.array(STRENGTHS[strength][name][severity - 1], object))
    x = np.asarray(image) / 255
    return Image.fromarray(to_bytes(_FUNCTIONS[name](x, np.random.default_rng(seed), *parameters)))


def revision_of(name: str, size: int) -> int | None:
    """Return the corruption's revision, or None if its images are those of the first release."""
    return 2 if name == "frost" and strength_for(size) == "imagenet" else None


def strength_for(size: int) -> str:
    return "cifar" if size <= 64 else "imagenet"
