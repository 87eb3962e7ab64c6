"""A domain is one distribution of inputs."""

from collections.abc import Sequence
from typing import NamedTuple

# The corruptions, in the order and families of the papers' tables.
FAMILIES = {
    "Noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "Blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "Weather": ("snow", "frost", "fog", "brightness"),
    "Digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    "Held out": ("speckle_noise", "gaussian_blur", "spatter", "saturate"),
}
ALL_CORRUPTIONS = tuple(name for family in FAMILIES.values() for name in family)
TEST_CORRUPTIONS = ALL_CORRUPTIONS[:15]
ALL, CLEAN = "all", "none"
# The names that stand for several corruptions.
GROUPS: dict[str, Sequence[str]] = {
    ALL: TEST_CORRUPTIONS,
    **{name.lower().replace("held out", "holdout"): family for name, family in FAMILIES.items()},
}


class Domain(NamedTuple):
    """A corruption at a severity, the clean set, or a natural domain such as PACS's sketches."""

    name: str
    severity: int | None = None  # None for a natural domain

    @property
    def is_natural(self) -> bool:
        return self.severity is None and self.name != CLEAN
