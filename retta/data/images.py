"""The one image decoder, and cutting images to a model's size."""

import io
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import Image, UnidentifiedImageError

from retta.errors import InputError, first_line, require, require_choice, require_count
from retta.system.files import is_file

MAX_PIXELS = 64_000_000
MAX_ASPECT_RATIO = 200
IMAGENET_C_QUALITY = 85
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm"),
    *(".avif", ".heic", ".heif"),  # not decoded, but named rather than passed over
)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError)
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")


class DamagedImage(InputError):
    """A file that should be an image cannot be used as one."""


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def starts_like_an_image(path: Path) -> bool:
    if not is_file(path):
        return False
    with path.open("rb") as file:
        start = file.read(12)
    return start.startswith(_SIGNATURES) or start[8:] == b"WEBP"


def read_image(path: Path) -> Image.Image:
    """Decode fully, by content, to 8-bit RGB. Alpha and EXIF rotation are ignored."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            short, long = sorted(image.size)
            if short * long > MAX_PIXELS or long > MAX_ASPECT_RATIO * short:
                raise Image.DecompressionBombError
            return to_rgb(image)
    except Image.DecompressionBombError:
        raise DamagedImage(
            f"{path} is past the limits of {MAX_PIXELS:,} pixels and {MAX_ASPECT_RATIO}:1 in shape."
        ) from None
    except UnidentifiedImageError:
        raise DamagedImage(f"{path} is not an image in a known format, such as PNG.") from None
    except _DECODING_ERRORS as error:
        raise DamagedImage(f"{path} cannot be decoded: {first_line(error)}.") from error


def typical_side(paths: Iterable[Path]) -> int | None:
    """The median shorter side, from the headers alone. Damaged files do not count."""
    sides = []
    for path in filter(is_file, paths):
        with (
            suppress(*_DECODING_ERRORS, Image.DecompressionBombError),
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=_FORMATS) as image,
        ):
            sides.append(min(image.size))
    return median_low(sides) if sides else None


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white."""
    if not image.mode.startswith(("I", "F")):
        return image.convert("RGB")
    levels = np.asarray(image) * 255.0 if image.mode == "F" else np.asarray(image) / 257
    if not 0 <= levels.min() <= levels.max() <= 255:
        raise ValueError("its values are neither 16-bit integers nor floats from 0 to 1")
    return Image.fromarray(np.rint(levels).astype(np.uint8)).convert("RGB")


def jpeg_bytes(image: Image.Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def through_jpeg(image: Image.Image, quality: int) -> Image.Image:
    return Image.open(io.BytesIO(jpeg_bytes(image, quality)))


@dataclass(frozen=True)
class Crop:
    """Resize, and cut out the central square of side `size`. The modes are timm's.

    "center" brings the short side to `resize`, "squash" both sides, and "border" the long side.
    """

    size: int = 224
    resize: int = 256
    interpolation: str = "bilinear"
    mode: str = "center"
    fill: tuple[int, ...] = (0, 0, 0)  # the colour of a border
    transform: Callable[[Image.Image], Image.Image] | None = None  # a publisher's, in its place

    def __post_init__(self) -> None:
        require_count("The input size", self.size, 2)
        require_count("resize", self.resize)
        require(
            self.transform or self.resize >= self.size,
            f"resize must be at least the input size, {self.size}.",
        )
        require_choice("interpolation", self.interpolation, map(str.lower, _FILTERS))
        require_choice("crop mode", self.mode, ("center", "squash", "border"))

    def __call__(self, image: Image.Image) -> Image.Image:
        if self.transform:
            return self.transform(image)
        if image.size == (self.size, self.size):  # ImageNet-C must not be resized a second time
            return image
        width, height = self._resized(*image.size)
        resized = image.resize((width, height), _FILTERS[self.interpolation.upper()])
        square = Image.new("RGB", (self.size, self.size), self.fill)
        square.paste(resized, (self._offset(width), self._offset(height)))
        return square

    def _resized(self, *sides: int) -> list[int]:
        if self.mode == "squash":
            return [self.resize, self.resize]
        if self.mode == "border":
            return [max(1, round(side / (max(sides) / self.resize))) for side in sides]
        return [self.resize * side // min(sides) for side in sides]

    def _offset(self, side: int) -> int:
        """Cuts round as torchvision's do, and borders as timm's."""
        return -round((side - self.size) / 2) if side > self.size else (self.size - side) // 2


_FILTERS = Image.Resampling.__members__
