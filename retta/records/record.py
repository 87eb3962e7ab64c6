"""What one finished cell measured, and all that it takes to compare it with others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from retta.records.key import CellKey

FORMAT = 2
CLEAN_ACCURACY = "clean_accuracy"  # the forgetting probe's metric
FEW_UPDATES = 0.1  # as a share of those that were due
COUNTS = ("steps", "updates", "forward", "backward", "skipped_empty", "skipped_non_finite")


class Traits(NamedTuple):
    """What a method declared about itself, so that no reader of records knows it by name."""

    title: str = ""  # of its row, such as "ReTTA (DeYO)"
    rank: Sequence[float] = ()  # its place in tables, then its base's; without one it comes last
    uses_lr: bool = True
    uses_source: bool = False  # whether it took clean inputs
    notes: Sequence[str] = ()  # for the foot of any table that shows it


class Measure(NamedTuple):
    """A metric, the probe or the cosines: each gives numbers, and changes no prediction."""

    digest: str  # of its settings and its code
    results: Sequence[str]  # its names in `Record.metrics`
    setting: int | None = None  # the value of probe= or cosines=


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """docs/records.md describes each field. One that has a default may be absent from a file."""

    # Which cell it is.
    method: str
    domain: str
    corruption: str | None = None
    severity: int | None = None
    seed: int = 0
    visit: int = 1
    after: str | None = None
    settings: Mapping[str, Any]
    hashes: Mapping[str, Any] = field(default_factory=dict)
    traits: Traits = field(default_factory=Traits)

    # How well it did.
    samples: int = 0
    accuracy: float | None = None
    top5_accuracy: float | None = None
    calibration_error: float | None = None
    summary: Mapping[str, float] = field(default_factory=dict)  # of its kept predictions
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    measures: Mapping[str, Measure] = field(default_factory=dict)
    collapsed: bool = False
    constant: bool = False
    effective_classes: float | None = None
    non_finite: int = 0

    # What it ran on.
    stream_length: int = 0
    generated: bool = False
    on_the_fly: bool = False
    partial: bool = False
    damaged: int = 0
    damaged_named: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    label_of: Mapping[str, int] = field(default_factory=dict)
    chance_check: Mapping[str, Any] | None = None

    # What the method did, and at what cost.
    counts: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    updates_due: int = 0
    online: bool = False  # whether it adapts parameters and carries them from batch to batch
    adapted: Sequence[str] = ()
    adapted_tensors: int = 0
    seconds: float = 0.0
    share: float = 1.0
    peak_memory_bytes: int | None = None
    peak_is_shared: bool = False  # whether earlier work in the process may have set that peak
    hardware: str = ""
    fused: bool = False
    deterministic: bool = False

    # Where it came from.
    held_out: Sequence[str] = ()
    default_lr: float | None = None
    overrides: Sequence[str] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    method_code: Mapping[str, str] = field(default_factory=dict)  # a digest by class
    finished_at: float = 0.0  # in seconds since 1970
    reusable: bool = True  # false if its hashes may not describe what ran
    file_sizes: Mapping[str, int] = field(default_factory=dict)
    folder: Path | None = None  # where it was read; it is not stored

    @property
    def key(self) -> CellKey:
        return CellKey.of(self.settings, self.hashes, self.traits.uses_lr)

    @property
    def is_stalled(self) -> bool:
        """Whether it made few of the updates that were due, or met values that are not finite."""
        is_rare = self.counts["updates"] < FEW_UPDATES * self.updates_due
        return is_rare or self.counts["skipped_non_finite"] > 0

    def measuring(self, names: Iterable[str]) -> "Record":
        """Return the record with only these measures, and only their results."""
        measures = {name: self.measures[name] for name in names}
        results = {result for measure in measures.values() for result in measure.results}
        metrics = {name: value for name, value in self.metrics.items() if name in results}
        return replace(self, measures=measures, metrics=metrics)

    def to_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in _STORED}
        measures = {name: measure._asdict() for name, measure in self.measures.items()}
        return {"format": FORMAT, **stored, "traits": self.traits._asdict(), "measures": measures}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], folder: Path | None = None) -> "Record":
        """Return the record that `to_json` gave. An older format goes through `upgrade` first."""
        values = {name: stored[name] for name in _STORED if name in stored}
        values["traits"] = Traits(**stored["traits"])
        values["measures"] = {k: Measure(**v) for k, v in stored.get("measures", {}).items()}
        results = stored.get("metrics", {}).items()  # JSON holds an infinity as text
        values["metrics"] = {k: None if v is None else float(v) for k, v in results}
        return cls(**values, folder=folder)


_STORED = tuple(each.name for each in fields(Record) if each.name != "folder")
