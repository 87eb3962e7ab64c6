"""An experiment as a plain value, free of the configuration system. It can be pickled."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retta.data.domain import CLEAN, Domain
from retta.data.samples import DataSet
from retta.records.key import Settings
from retta.records.record import Traits
from retta.runs.code.digest import Code
from retta.runs.loggers import Logger
from retta.runs.method_factory import MethodFactory
from retta.runs.model_loader import ModelLoader
from retta.runs.scoring.metrics import Metric
from retta.streams.scenario import Scenario, Visit


@dataclass(frozen=True)
class Experiment:
    """One model, method, data set, scenario and seed, over a list of domains.

    The model and the data are functions that load them, so the value itself stays small.
    """

    model: ModelLoader
    method: MethodFactory
    data: Callable[..., DataSet]  # may declare `files`
    scenario: Scenario
    domains: Sequence[Domain]
    batch_size: int
    settings: Mapping[str, Any]  # the above as plain values, with no paths
    traits: Traits = field(default_factory=Traits)  # what the method declares
    seed: int = 0
    samples: int | None = None

    # These ask for more numbers from the same cells.
    metrics: Mapping[str, Callable[..., Metric]] = field(default_factory=dict)
    probe: bool | int = False  # whether, or on how many clean inputs, to probe after each leg
    cosines: int = 0  # the steps between two comparisons of gradients; 0 for none

    # None of these changes which experiment it is.
    output: Path = Path("results/runs")
    ledger: Path | None = None
    rerun: bool = False  # whether cells that were finished before it was made run again
    made_at: float = field(default_factory=time.time, compare=False)
    code: Mapping[str, Code] | None = None  # of its parts, if another process planned it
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
    save_logits: bool = False
    save_features: bool = False
    chance_check: Mapping[str, Any] | None = None  # made once for a sweep, and kept in each record

    @property
    def cache(self) -> Path:
        """Where a sweep keeps what its jobs share."""
        return self.output / ".cache"

    @property
    def parts(self) -> dict[str, Any]:
        """Each place where a user's code can come in and change the predictions."""
        return {
            "method": self.method,
            "model": self.model,
            "data": self.data,
            "order": self.scenario.order,
            "schedule": self.scenario.schedule,
        }

    def cell_settings(self, loaded: Mapping[str, Any], visits: Sequence[Visit]) -> list[Settings]:
        """Return the settings of an episode's cells. `loaded` is what the model turned out to be.

        Folders are named from these, so a key that is added must be None wherever it is unused.
        """
        names = list(dict.fromkeys(visit.domain.name for visit in visits if not visit.after))
        asked = [domain.name for domain in self.domains if domain.name in names]
        stream = (
            asked if len(set(asked)) < len(asked) else names
        )  # with repeats that were asked for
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
                "stream": stream if len(visits) > 1 else None,
                "peak_severity": peak if self.scenario.schedule == "gradual" else None,
            }
            for domain, after, number in visits
        ]
