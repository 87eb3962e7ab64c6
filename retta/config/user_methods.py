"""The keys of a method that has no file: a class, a function, or the factory that `wrap` runs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from retta.config.loader import built_in_options
from retta.config.schema import OF_THE_RUNNER
from retta.config.targets import locate, wrapping
from retta.config.trees import Config, omit
from retta.learner.capture.logs import as_given
from retta.methods.method import traits_for
from retta.system.calls import SUPPLIES

_MISSING = "???"  # OmegaConf's mark of a value that must be given


class Option(NamedTuple):
    """An option of a group that is made in Python."""

    like: str | None  # the option that Hydra composes in its place
    node: Callable[[Config], Config]  # its own node, from that one's


def named_option(group: str, name: str) -> Option:
    """Return the option for a class or function that is named, as in method=mine.Mine."""
    make = locate(name, group)
    like = getattr(make, "defaults_from", "tent")
    if group == "base" and like not in built_in_options("base"):
        like = "tent"
    title = name.rpartition(".")[2]
    names = {"name": title.lower(), "title": title, "_target_": name}
    return Option(like, lambda lender: names | keys_of(make, lender, inherits=True))


def factory_option(name: str, wrapped: Callable[..., Any] | None = None) -> Option:
    """Return what a factory adds to the node of `wrap`. `wrapped` is `retta.wrap(factory)`."""
    return Option(None, partial(_with_factory, name, wrapped or wrapping(name)))


def keys_of(make: Callable[..., Any], lender: Config, inherits: bool) -> Config:
    """Return the lender's rate and learner, and a key for each of the method's arguments.

    Args:
        lender: the node of the option that it takes its defaults from.
        inherits: whether a subclass takes the lender's values for the arguments it has not changed.
    """
    parent = locate(lender["_target_"], "method")
    is_subclass = inspect.isclass(make) and inspect.isclass(parent) and issubclass(make, parent)
    arguments = _arguments(make)
    lent = ["default_lr", "learner", "base"] if is_subclass else ["default_lr", "learner"]
    if is_subclass and inherits:
        usual = _arguments(parent).items()
        lent += ["fisher_samples", *(key for key in arguments if (key, arguments[key]) in usual)]
    return arguments | {key: lender[key] for key in lent if key in lender}


def _is_plain(value: Any) -> bool:
    """Return whether a configuration can hold the value."""
    parts = value if isinstance(value, list | tuple) else [value]
    return all(part is None or type(part) in (bool, int, float, str) for part in parts)


def _with_factory(name: str, wrapped: Callable[..., Any], node: Config) -> Config:
    """Name the method after its factory, unless a file names it. The factory's `lr` is the rate."""
    node = _arguments(wrapped) | node | {"factory": name}
    path = [part for part in name.split(".") if part not in ("__main__", "<locals>")]
    for key in ("name", "title"):
        if node.get(key) == built_in_options("method")["wrap"].get(key):
            node[key] = ".".join(path[-2:])
    if node.get("lr") not in (None, _MISSING):
        node["default_lr"] = node["lr"]
    return omit(node, ["lr"])


def _arguments(make: Callable[..., Any]) -> Config:
    """Return the default of each argument after the learner that a setting can give."""
    arguments = Config()
    not_settings = (*OF_THE_RUNNER, "fuse") if traits_for(make).takes_fuse else OF_THE_RUNNER
    for parameter in list(inspect.signature(make).parameters.values())[1:]:
        is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_named or parameter.name in not_settings:
            continue
        default = as_given(parameter.default)
        if parameter.name in SUPPLIES and not isinstance(default, int | float):
            continue  # the runner fills it, unless it is a number such as a noise's `std`
        if default is parameter.empty:
            arguments[parameter.name] = _MISSING
        elif _is_plain(default):
            arguments[parameter.name] = list(default) if isinstance(default, tuple) else default
    return arguments
