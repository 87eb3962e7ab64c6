"""Press et al., RDumb, NeurIPS 2023: a periodic reset keeps a long stream from collapsing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from retta.errors import require_count
from retta.methods.method import OnBase
from retta.methods.state import Origin


@dataclass(frozen=True)
class RDumb(OnBase):
    """A base method, in the paper ETA, that starts afresh every `period` batches."""

    period: int = 1000
    _origin: Origin = field(init=False, repr=False, compare=False)

    defaults_from = "rdumb"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("period", self.period)
        object.__setattr__(self, "_origin", Origin(self.base))

    @classmethod
    def row_title(cls, title: str, arguments: Mapping[str, Any], base_title: str | None) -> str:
        return title

    def step(self, inputs: Tensor, *more: Any) -> Tensor:
        steps = self.learner.counts["steps"]
        if steps and steps % self.period == 0 and self.learner.repetition == 0:
            self._origin.restore()
            self.learner.counts["recoveries"] += 1
        return self.base.step(inputs, *more)
