"""One cell's metrics, built in and the user's, and their state as a checkpoint holds it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retta.errors import InputError, require
from retta.runs.checkpoints import section
from retta.runs.scoring.metrics import (
    Accuracy,
    Calibration,
    Collapse,
    LogitSummary,
    Metric,
    PredictionsHash,
    Stateful,
)
from retta.system.calls import call_offering

_BUILT_IN = ("accuracy", "calibration", "collapse", "logits", "hash")
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict, Counter)}


class Scores:
    def __init__(
        self, classes: int, length: int, added: Mapping[str, Callable[..., Metric]] | None = None
    ) -> None:
        self.classes, self.length = classes, length
        self.accuracy = Accuracy()
        self.calibration = Calibration()
        self.collapse = Collapse(classes, length)
        self.logits = LogitSummary(classes)
        self.hash = PredictionsHash()
        self._built_in: dict[str, Any] = {name: getattr(self, name) for name in _BUILT_IN}
        self._added: dict[str, Any] = {
            name: call_offering(make, classes=classes, length=length)
            for name, make in (added or {}).items()
        }
        for name, metric in self._added.items():
            require(
                hasattr(metric, "update") and hasattr(metric, "result"),
                f"The metric '{name}' needs the methods update(logits, labels) and result().",
            )

    def update(self, logits: Tensor, labels: Tensor) -> None:
        for metric in self._built_in.values():
            metric.update(logits, labels)
        for metric in self._added.values():
            metric.update(logits.clone(), labels.clone())

    def summary(self) -> dict[str, Any]:
        """Return the results that every record has."""
        return self.accuracy.result() | self.calibration.result()

    def added_results(self) -> dict[str, dict[str, float | None]]:
        """Return each added metric's numbers by their names, under its key in a command."""
        taken = {*self.summary(), *self.collapse.verdict(list)}
        results: dict[str, dict[str, float | None]] = {}
        for name, metric in self._added.items():
            result = metric.result()
            numbers = results[f"metrics.{name}"] = {}
            for key, value in (result if isinstance(result, Mapping) else {name: result}).items():
                require(
                    key not in taken,
                    f"The metric '{name}' gives a result named '{key}', which is taken. Rename it.",
                )
                taken.add(key)
                number = None if value is None else as_number(value, f"The metric '{key}'")
                numbers[str(key)] = number
        return results

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return what JSON can hold, and the tensors. The built-in metrics have only tensors."""
        tensors = {
            f"{name}/{key}": value
            for name, metric in self._built_in.items()
            for key, value in metric.state_dict().items()
        }
        facts = {
            name: _packed(dict(_saved_as(metric).state_dict(metric)), name, tensors)
            for name, metric in self._added.items()
        }
        return facts, tensors

    def load(self, facts: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        for name, metric in self._built_in.items():
            state = section(tensors, f"{name}/")
            metric.load_state_dict({key: value.clone() for key, value in state.items()})
        for name, metric in self._added.items():
            _saved_as(metric).load_state_dict(metric, _unpacked(facts[name], tensors))


def measure(
    metrics: Mapping[str, Callable[..., Metric]],
    classes: int,
    length: int,
    batches: Iterable[tuple[Tensor, Tensor]],
) -> dict[str, dict[str, float | None]]:
    """Return `Scores.added_results` for batches of logits and labels that a cell has kept."""
    scores = Scores(classes, length, metrics)
    for logits, labels in batches:
        scores.update(logits.double(), labels.long())
    return scores.added_results()


def as_number(value: Any, what: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        kind = f"of shape {list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"{what} must be one number, but it is {kind}.") from None


def _saved_as(metric: Any) -> Any:
    """Return the class whose `state_dict` and `load_state_dict` serve this metric."""
    return type(metric) if hasattr(metric, "load_state_dict") else Stateful


def _packed(value: Any, metric: str, tensors: dict[str, Tensor]) -> Any:
    """Return the value as JSON, with its tensors moved to `tensors`."""
    if isinstance(value, Tensor | np.ndarray | np.number | np.bool_):
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        tensors[key := f"own/{len(tensors)}"] = tensor.detach().clone()
        return ["tensor" if tensor is value else "array", key]
    if value is None or isinstance(value, int | float | str):
        return value
    require(
        type(value) in _CONTAINERS.values(),
        f"The metric '{metric}' holds a {type(value).__name__}, which a checkpoint cannot. Keep "
        "numbers, tensors, lists and dicts, or define state_dict() and load_state_dict(state).",
    )
    items = value.items() if isinstance(value, dict) else value
    return [type(value).__name__, [_packed(item, metric, tensors) for item in items]]


def _unpacked(packed: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, content = packed
    if kind not in _CONTAINERS:
        return (
            tensors[content].clone() if kind == "tensor" else tensors[content].clone().numpy()[()]
        )
    items = [_unpacked(item, tensors) for item in content]
    return _CONTAINERS[kind](dict(items) if kind == "Counter" else items)
