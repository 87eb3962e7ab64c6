"""A domain is one distribution of inputs."""

from typing import NamedTuple

from retta.catalogue import CLEAN


class Domain(NamedTuple):
    """A corruption at a severity, the clean set, or a natural domain such as PACS's sketches."""

    name: str
    severity: int | None = None  # None for a natural domain

    @property
    def is_natural(self) -> bool:
        return self.severity is None and self.name != CLEAN
