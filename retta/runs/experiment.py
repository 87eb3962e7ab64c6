"""An experiment as a plain value, free of the configuration system. It can be pickled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retta.data.domain import CLEAN, Domain
from retta.data.samples import DataSet
from retta.models.classifier import Classifier
from retta.runs.loggers import Logger
from retta.runs.method_factory import MethodFactory
from retta.runs.metrics import Metric
from retta.streams.scenario import Scenario, Visit

Settings = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """One model, method, data set, scenario and seed, over a list of domains.

    The model and the data are functions that load them, so the value itself stays small.
    """

    model: Callable[..., Classifier]  # may declare the data's `example`
    method: MethodFactory
    data: Callable[..., DataSet]  # may declare `files`
    scenario: Scenario
    domains: Sequence[Domain]
    batch_size: int
    settings: Mapping[str, Any]  # the above as plain values, with no paths
    seed: int = 0
    samples: int | None = None
    metrics: Mapping[str, Callable[..., Metric]] = field(default_factory=dict)
    probe: bool | int = False  # whether, or on how many clean inputs, to probe after each leg
    cosines: int = 0  # the steps between two comparisons of gradients; 0 for none

    # None of these changes which experiment it is.
    output: Path = Path("results/runs")
    ledger: Path | None = None
    overrides: Sequence[str] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)  # what its words alone do not say
    swept: Sequence[str] = ()  # those of them that tell it from the sweep's others
    held_out: Sequence[str] = ()  # natural domains on which its settings were chosen
    default_lr: float | None = None  # so that a table can say when lr is another
    logger: Callable[..., Logger] = Logger
    device: str = "auto"
    deterministic: bool = False
    workers: int | None = None
    checkpoint_seconds: float = 120
    skip_damaged: bool = False
    save_predictions: bool = False
    save_weights: bool = False
    chance_check: Mapping[str, Any] | None = None  # made once for a sweep, and kept in each record

    @property
    def cache(self) -> Path:
        """Where a sweep keeps what its jobs share."""
        return self.output / ".cache"

    @property
    def parts(self) -> dict[str, Any]:
        """Wherever a user's own code can come in."""
        own = {"method": self.method, "model": self.model, "data": self.data}
        streams = {"order": self.scenario.order, "schedule": self.scenario.schedule}
        return own | streams | {"metrics": self.metrics}

    def cell_settings(self, loaded: Mapping[str, Any], visits: Sequence[Visit]) -> list[Settings]:
        """All that decides each result of one episode. `loaded` is what the model turned out to be.

        Folders are named from this, so a key that is added must be None wherever it is unused.
        """
        names = list(dict.fromkeys(visit.domain.name for visit in visits if not visit.after))
        peak = max(visit.domain.severity or 0 for visit in visits) or None
        shared = {**self.settings, "model": self.settings["model"] | loaded}
        return [
            shared
            | {
                "corruption": None if domain.is_natural else domain.name,
                "domain": domain.name if domain.is_natural else None,
                "severity": None if names == [CLEAN] else domain.severity,
                "after": after,
                "visit": number if number > 1 else None,
                "seed": self.seed,
                "stream": names if len(visits) > 1 else None,
                "peak_severity": peak if self.scenario.schedule == "gradual" else None,
            }
            for domain, after, number in visits
        ]


def untitled(settings: Mapping[str, Any]) -> Settings:
    """A title is only for tables, so cells that differ in nothing else are one."""

    def method(node: Mapping[str, Any]) -> Settings:
        own = {key: value for key, value in node.items() if key != "title"}
        return own | {"base": method(own["base"])} if isinstance(own.get("base"), dict) else own

    return {**settings, "method": method(settings["method"])}
