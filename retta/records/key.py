"""What makes two cells the same cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from retta.system.hashing import digest, without_nulls

Settings = dict[str, Any]

# The settings in which the cells of one job differ.
OF_ONE_CELL = ("corruption", "domain", "severity", "after", "visit", "seed")
# The settings that ask for more numbers, and change no prediction.
MEASURING = ("metrics", "probe", "cosines")
# A record has these hashes too. They are a result, or stand elsewhere in the key.
_NOT_DECIDING = ("weights", "inputs", "predictions")


@dataclass(frozen=True, slots=True)
class CellKey:
    """All that decides a cell's result.

    Args:
        settings: a digest of its settings, with the model's weights.
        hashes: the digests of what settings cannot show: its data, its episode and any code.
            None stands for one that an older release did not take.
    """

    settings: str
    hashes: Mapping[str, Any]

    @classmethod
    def of(cls, settings: Mapping[str, Any], hashes: Mapping[str, Any], uses_lr: bool) -> "CellKey":
        deciding = {name: value for name, value in hashes.items() if name not in _NOT_DECIDING}
        return cls(settings_digest(settings, uses_lr), deciding)

    @property
    def name(self) -> str:
        """A short digest. Its letter keeps a spreadsheet from taking it for a number."""
        return f"c{digest([self.settings, self.hashes])[:12]}"

    def admits(self, stored: "CellKey") -> bool:
        """Return whether a stored cell is this one. A hash that was not taken agrees with any."""
        taken = {name: value for name, value in stored.hashes.items() if value is not None}
        not_taken = stored.hashes.keys() - taken.keys()
        wanted = {name: value for name, value in self.hashes.items() if name not in not_taken}
        return self.settings == stored.settings and taken == wanted


def settings_digest(settings: Mapping[str, Any], uses_lr: bool) -> str:
    """Return a digest that leaves out the titles, and a rate that the method does not use."""
    rate = settings.get("lr") if uses_lr else None
    return digest(without_nulls({**settings, "method": _untitled(settings["method"]), "lr": rate}))


def measure_digest(setting: object, rests_on: str | None = None) -> str:
    """Return what tells a measure from another of its name. It may rest on code or on data."""
    return digest([without_nulls(setting), rests_on])[:12]


def without_measuring(settings: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in settings.items() if key not in MEASURING}


def _untitled(method: Mapping[str, Any]) -> Settings:
    node = {key: value for key, value in method.items() if key != "title"}
    if isinstance(node.get("base"), dict):
        node["base"] = _untitled(node["base"])
    return node
