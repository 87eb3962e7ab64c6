"""One cell's metrics, built in and the user's, and their state as a checkpoint holds it."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retta.errors import InputError, require
from retta.runs.metrics import (
    Accuracy,
    Calibration,
    Collapse,
    LogitSummary,
    Metric,
    PredictionsHash,
    Unadapted,
)
from retta.system.calls import call_offering

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict, Counter)}


class Scores:
    def __init__(
        self, classes: int, length: int, own: Mapping[str, Callable[..., Metric]] | None = None
    ) -> None:
        self.classes, self.length = classes, length
        self.accuracy, self.logits, self.hash = Accuracy(), LogitSummary(classes), PredictionsHash()
        self.calibration, self._collapse = Calibration(), Collapse(classes, length)
        self._built_in: list[Any] = [self.accuracy, self.calibration, self._collapse]
        self._built_in += [self.logits, self.hash]
        self._own: dict[str, Any] = {
            name: call_offering(make, classes=classes, length=length)
            for name, make in (own or {}).items()
        }
        for name, metric in self._own.items():
            require(
                hasattr(metric, "update") and hasattr(metric, "result"),
                f"The metric '{name}' needs the methods update(logits, labels) and result().",
            )

    def update(self, logits: Tensor, labels: Tensor) -> None:
        for metric in self._built_in:
            metric.update(logits, labels)
        for metric in self._own.values():
            metric.update(logits.clone(), labels.clone())

    def summary(self, unadapted: Unadapted = list) -> dict[str, Any]:
        built_in = self.accuracy.result() | self.calibration.result()
        built_in |= self._collapse.result(unadapted)
        own: dict[str, float | None] = {}
        for name, metric in self._own.items():
            result = metric.result()
            for key, value in (result if isinstance(result, Mapping) else {name: result}).items():
                require(
                    key not in own and key not in built_in,
                    f"The metric '{name}' gives a result named '{key}', which is taken. Rename it.",
                )
                own[str(key)] = None if value is None else as_number(value, f"The metric '{key}'")
        return built_in | {"metrics": own}

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What JSON can hold, and the tensors."""
        tensors = {
            name: value
            for metric in self._built_in
            for name, value in vars(metric).items()
            if isinstance(value, Tensor)
        }
        return {
            name: _packed(_state_of(m), name, tensors) for name, m in self._own.items()
        }, tensors

    def load(self, facts: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        for metric in self._built_in:  # attributes of one name have one meaning
            vars(metric).update(
                {key: tensors[key].clone() for key in vars(metric) & tensors.keys()}
            )
        for name, metric in self._own.items():
            state = _unpacked(facts[name], tensors)
            getattr(metric, "load_state_dict", vars(metric).update)(state)


def as_number(value: Any, what: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        kind = f"of shape {list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"{what} must be one number, but it is {kind}.") from None


def _state_of(metric: Any) -> Any:
    if hasattr(metric, "load_state_dict"):
        return dict(metric.state_dict())
    return {name: value for name, value in vars(metric).items() if not callable(value)}


def _packed(value: Any, metric: str, tensors: dict[str, Tensor]) -> Any:
    """The value as JSON, with its tensors moved to `tensors`."""
    if isinstance(value, Tensor | np.ndarray | np.number | np.bool_):
        own = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        tensors[key := f"own/{len(tensors)}"] = own.detach().clone()
        return ["tensor" if own is value else "array", key]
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
