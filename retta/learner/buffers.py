"""Remembering a model's buffers, and returning to them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from retta.errors import require


class Buffers:
    """A model's buffers as they were once, and how they have changed since."""

    def __init__(self, model: nn.Module, added: Mapping[str, nn.Module] | None = None) -> None:
        """Remember the buffers of the model, and of the `added` modules beside it."""
        self._roots = {"": model} | {f"added/{name}": each for name, each in (added or {}).items()}
        self._tensors = self._current()
        self._values = {name: _cloned(tensor) for name, tensor in self._tensors.items()}

    def changes(self) -> dict[str, Tensor | None]:
        """Find the changes by value, as BatchNorm writes without raising a tensor's version."""
        now = dict.fromkeys(self._values) | self._current()
        return {name: new for name, new in now.items() if not _same(new, self._values.get(name))}

    @torch.inference_mode(False)
    def load(self, changes: Mapping[str, Tensor | None]) -> None:
        """Return to the first values, apart from these. It never waits for the device."""
        layers, values = self._layers(), {**self._values, **changes}
        for name in changes:
            require(
                name.rpartition(".")[0] in layers,
                f"This state has a buffer, {name}, of a layer that the model lacks. "
                "Build the learner and its method with the same model.",
            )
        for name in self._current().keys() - values.keys():
            layer, _, slot = name.rpartition(".")
            del layers[layer]._buffers[slot]
        for name, value in values.items():
            buffer, first = _cloned(value), self._tensors.get(name)
            if buffer is not None and first is not None:
                first.data = buffer  # a method, or a second layer, may hold the first tensor too
                buffer = first
            layer, _, slot = name.rpartition(".")
            layers[layer]._buffers[slot] = buffer

    def _layers(self) -> dict[str, nn.Module]:
        named = (root.named_modules(prefix=prefix) for prefix, root in self._roots.items())
        return {name: layer for layers in named for name, layer in layers}

    def _current(self) -> dict[str, Tensor | None]:
        return {
            f"{name}.{slot}".removeprefix("."): buffer
            for name, layer in self._layers().items()
            for slot, buffer in layer._buffers.items()
            if slot not in layer._non_persistent_buffers_set
        }


def _cloned(buffer: Tensor | None) -> Tensor | None:
    return None if buffer is None else buffer.detach().clone()


def _same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.dtype == second.dtype and first.to_dense().equal(second.to_dense())
