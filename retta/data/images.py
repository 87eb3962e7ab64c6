"""The one image decoder, and cutting images to a model's size."""

import hashlib
import io
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from retta.errors import InputError, first_line, require, require_choice, require_count
from retta.system.files import is_file

Size = tuple[int, int]  # width and height
SIDES_SAMPLED = 15  # the images whose size stands for that of a set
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
_HEADER_ERRORS = (*_DECODING_ERRORS, Image.DecompressionBombError)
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


def read_image(file: Path | io.BytesIO, upright: bool = False, name: str = "") -> Image.Image:
    """Decode fully, by content, to 8-bit RGB. `upright` follows the EXIF rotation."""
    name = str(file) if isinstance(file, Path) else name
    try:
        with _opened(file) as image:
            short, long = sorted(image.size)
            if short * long > MAX_PIXELS or long > MAX_ASPECT_RATIO * short:
                raise Image.DecompressionBombError
            return turned(to_rgb(image), image) if upright else to_rgb(image)
    except Image.DecompressionBombError:
        raise DamagedImage(
            f"{name} is past the limits of {MAX_PIXELS:,} pixels and {MAX_ASPECT_RATIO}:1 in shape."
        ) from None
    except UnidentifiedImageError:
        raise DamagedImage(f"{name} is not an image in a known format, such as PNG.") from None
    except _DECODING_ERRORS as error:
        raise DamagedImage(f"{name} cannot be decoded: {first_line(error)}.") from error


def turned(image: Image.Image, tagged: Image.Image) -> Image.Image:
    """Turn an image as the EXIF tag of the one that it was converted from says."""
    if (orientation := _orientation(tagged)) == 1:
        return image
    image.info.clear()  # Pillow would write the other tags again, and fails on damaged ones
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image) or image


def is_turned(path: Path) -> bool:
    """Tell from its header whether an image is upright only by its EXIF tag."""
    with suppress(*_HEADER_ERRORS), _opened(path) as image:
        return _orientation(image) != 1
    return False


def hash_of(file: Path | io.BytesIO) -> str | None:
    """Return None for an unreadable file, which the stream reports by name when it gets there."""
    if isinstance(file, io.BytesIO):
        return hashlib.sha256(file.getvalue()).hexdigest()
    if is_file(file):
        with suppress(OSError), file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    return None


def sizes_of(files: Iterable[Path | io.BytesIO]) -> list[Size]:
    """Return the sizes of images, from their headers alone. Damaged files do not count."""
    sizes = []
    for file in files:
        with suppress(*_HEADER_ERRORS), _opened(file) as image:
            sizes.append(image.size)
    return sizes


def typical_side(sizes: Sequence[Size]) -> int | None:
    """Return the median of the shorter sides."""
    return median_low(map(min, sizes)) if sizes else None


@contextmanager
def _opened(file: Path | io.BytesIO) -> Iterator[Image.Image]:
    if isinstance(file, Path) and file.exists() and not file.is_file():  # a pipe would never end
        raise UnidentifiedImageError
    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
        yield image


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 to 8. A damaged tag counts as 1, which is upright."""
    with suppress(*_DECODING_ERRORS, struct.error):
        found = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's would decode it
        return int(found) if found and found in range(1, 9) else 1
    return 1


def to_rgb(image: Image.Image) -> Image.Image:
    """Convert to 8-bit RGB. Pillow's own conversion would clip deep images to white."""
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

    @property
    def cuts_again(self) -> bool:
        """Tell whether it changes an image of the model's size. The first release never did."""
        return self.transform is not None and self.resize != self.size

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
        """Return where a side starts. Cuts round as torchvision's do, and borders as timm's."""
        return -round((side - self.size) / 2) if side > self.size else (self.size - side) // 2


_FILTERS = Image.Resampling.__members__
