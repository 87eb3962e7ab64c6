"""A method that a word names by its class, as in method=mine.Mine, with no YAML file."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from retta.config.targets import locate
from retta.config.trees import Config
from retta.system.calls import SUPPLIES

GROUPS = ("method", "base")
_LENT = ("default_lr", "learner")


def is_own_class(group: str, option: str, options: list[str]) -> bool:
    return group in GROUPS and "." in option and option.removesuffix(".yaml") not in options


def lender_of(name: str, group: str, root: Path) -> str:
    """The built-in option whose rate and learner it takes: the one that it extends, or Tent."""
    options = (option_of(cls, root) for cls in getattr(locate(name, group), "__mro__", ()))
    usable = (own for own in options if own and (root / f"conf/{group}/{own}.yaml").is_file())
    return next(usable, "tent")


def option_of(cls: type, root: Path) -> str | None:
    name = cls.__name__.lower().removeprefix("entropy")
    is_ours = cls.__module__.startswith("retta.")
    return name if is_ours and (root / f"conf/method/{name}.yaml").is_file() else None


def node_of(name: str, group: str, lender: Config) -> Config:
    """Its settings are its arguments, unless their defaults are objects."""
    made, parent = locate(name, group), locate(lender["_target_"], group)
    own = _defaults(made)
    is_heir = inspect.isclass(made) and inspect.isclass(parent) and issubclass(made, parent)
    inherited = _defaults(parent) if is_heir else {}
    title = name.rpartition(".")[2]
    node: Config = {"name": title.lower(), "title": title, "_target_": name}
    lent = (*_LENT, *("base", "fisher_samples") * is_heir)
    node |= {key: lender[key] for key in lent if key in lender}
    for key, default in own.items():
        if key in lender and key in inherited and inherited[key] == default:
            node.setdefault(key, lender[key])
        elif key != "fuse" and _is_plain(default):
            node.setdefault(key, list(default) if isinstance(default, tuple) else default)
    for each in list(inspect.signature(made).parameters.values())[1:]:
        is_named = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if is_named and each.default is each.empty and each.name not in SUPPLIES:
            node.setdefault(each.name, "???")  # so a word must give it
    return node


def _is_plain(value: Any) -> bool:
    parts = value if isinstance(value, tuple) else [value]
    return all(part is None or isinstance(part, int | float | str) for part in parts)


def _defaults(made: Callable[..., Any]) -> Config:
    parameters = inspect.signature(made).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
