"""Which of a model's parameters adapt."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor, nn

from retta.errors import require, require_choice
from retta.learner.norms import is_norm
from retta.learner.wrappers import bare_name

_KINDS = ("norms", "all")


def adapted_parameters(
    model: nn.Module, adapt: str | Sequence[str], frozen: Iterable[str]
) -> dict[str, Tensor]:
    """Return those that `adapt` names, in the model's order, without those that are frozen.

    A part that `adapt` names is adapted even if it lies within a frozen one.
    """
    if adapt == "none":
        return {}
    require(
        isinstance(adapt, str | Sequence) and adapt,
        f"adapt must be norms, all, none or a list of layers, such as [layer1,fc], not {adapt!r}.",
    )
    parts: dict[str, nn.Module | Tensor] = dict(model.named_modules(remove_duplicate=False))
    parts |= model.named_parameters(remove_duplicate=False)
    parts = {bare_name(name): part for name, part in parts.items()} | parts
    fixed = [_within(name, parts, "submodule to freeze") for name in _listed(frozen)]
    chosen: set[Tensor] = set()
    for name in _listed(adapt):
        if name in _KINDS:
            layers = (m for m in model.modules() if name == "all" or is_norm(m))
            named: set[Tensor] = {p for layer in layers for p in layer.parameters(recurse=False)}
            chosen |= named.difference(*fixed)
        else:
            named = _within(name, parts, "layer to adapt", (*_KINDS, "none"))
            require(named, f"{name} has no parameter to adapt. Name a layer that has weights.")
            chosen |= named.difference(*(inner for inner in fixed if inner < named))
    require(
        chosen,
        "The model has nothing to adapt: no BatchNorm, GroupNorm, LayerNorm, InstanceNorm or "
        "RMSNorm layer with a scale or shift outside its frozen parts. "
        "Use a model with such layers, freeze less, or name other layers as adapt=[NAME].",
    )
    return {name: parameter for name, parameter in model.named_parameters() if parameter in chosen}


def _listed(names: str | Iterable[object]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _within(
    name: str, parts: Mapping[str, nn.Module | Tensor], what: str, others: Sequence[str] = ()
) -> set[Tensor]:
    """Return the parameters of the part of that name. `others` are offered in its place."""
    name = name if name in parts else bare_name(name)
    if not name or name not in parts:
        layers = (key for key, part in parts.items() if key and isinstance(part, nn.Module))
        require_choice(what, name, [*others, *layers])
    part = parts[name]
    return {part} if isinstance(part, Tensor) else set(part.parameters())
