"""What a table is asked to show. A built-in table and a table file are both one of these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from retta.report.places import Place

Where = Mapping[str, Sequence[str]]  # the values that each key may have


class Item(NamedTuple):
    """A row, a column or a section that a table file lists."""

    name: str
    shown: str = ""
    group: str = ""
    where: Where = MappingProxyType({})
    cite: str = ""
    math: str = ""


@dataclass(frozen=True)
class TableSpec:
    """docs/papers.md describes the fields that are keys of a table file."""

    table: str = "accuracy"
    metric: Sequence[str] = ("accuracy",)
    better: str | None = None
    where: Where = field(default_factory=dict)
    against: str | None = None
    over: str | None = None
    by: str | None = None
    quoted: Path | None = None
    rows: Sequence[Item] = ()
    columns: Sequence[Item] = ()
    sections: Sequence[Item] = ()
    components: Mapping[str, str] = field(default_factory=dict)
    decimals: int | None = None
    deviations: bool = True
    notes: bool = True
    caption: str = ""
    label: str = ""

    path: Path | None = None  # of its file
    asked: Sequence[Place] = ()  # these get a column even if no run of them has finished
    is_for_reading: bool = True  # false for CSV, which may be as wide as it likes
