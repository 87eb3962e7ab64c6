"""Reaching into a model: what enters and leaves its layers, and other weights for them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from retta.errors import require_choice

Features = dict[str, Tensor]  # by layer, from its latest call


def layer_outputs(model: nn.Module, names: Iterable[str]) -> AbstractContextManager[Features]:
    """Yield a dict that each pass within the block fills with these layers' outputs."""
    return _recording(model, names, lambda arguments, output: output)


def layer_inputs(model: nn.Module, names: Iterable[str]) -> AbstractContextManager[Features]:
    """Yield a dict that each pass within the block fills with these layers' first arguments."""
    return _recording(model, names, lambda arguments, output: arguments)


@contextmanager
def replacing(model: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Use these tensors in place of the parameters of those names. Gradients pass into them."""
    with ExitStack() as undo:
        for name, weight in weights.items():
            layer, _, slot = name.rpartition(".")
            parameters: dict[str, Any] = model.get_submodule(layer)._parameters
            undo.callback(parameters.update, {slot: parameters[slot]})
            parameters[slot] = weight
        yield


@contextmanager
def _recording(
    model: nn.Module, names: Iterable[str], part_of: Callable[[Any, Any], Any]
) -> Iterator[Features]:
    layers = dict(model.named_modules(remove_duplicate=False))
    features: Features = {}

    def record(name: str, layer: nn.Module, arguments: Any, output: Any) -> None:
        found = part_of(arguments, output)
        # A copy, since an activation may overwrite it in place.
        features[name] = (found if isinstance(found, Tensor) else found[0]).clone()

    with ExitStack() as hooks:
        for name in [names] if isinstance(names, str) else names:
            if name not in layers:
                require_choice("layer", name, filter(None, layers))
            hooks.enter_context(layers[name].register_forward_hook(partial(record, name)))
        yield features
