"""Ways to open a data set as the runner does, and files for it to hold."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from retta.data.images import Crop
from retta.data.samples import InputSpec
from retta.errors import InputError

# How a camera stores an upright picture under each EXIF orientation, from the standard's table.
STORED_AS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def opened(data, classes=3, domain="none", severity=5, size=32):
    """`classes` is the model's count of them, or its own names for them."""
    (domain,) = data.domains([domain], severity)
    data.check([domain])
    return data.open(needs_of(classes, size), domain, seed=0)


def needs_of(classes, size=32):
    names = () if isinstance(classes, int) else tuple(classes)
    return InputSpec(len(names) or classes, Crop(size, size), names)


def refusal(call, *arguments, **options):
    with pytest.raises(InputError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def pixels_of(samples):
    return np.stack([samples.read(index) for index in range(len(samples))])


def write_turned(path, orientation):
    """Write a picture that is upright only by its tag, and return it upright."""
    pixels = np.random.default_rng(orientation).integers(256, size=(8, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(STORED_AS[orientation](pixels)).save(path, exif=exif, lossless=True)
    return Image.fromarray(pixels)
