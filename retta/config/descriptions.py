"""The settings of a method that is given from Python, read from what its function builds."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from inspect import isclass, isroutine
from typing import Any, NamedTuple

from retta.config.loader import built_in_options
from retta.config.method_nodes import method_settings, traits_of
from retta.config.settings import canonical, name_of
from retta.config.trees import Config, omit
from retta.config.user_methods import is_plain
from retta.methods.method import Method
from retta.methods.wrapped import Wrapped
from retta.runs.by_value import attributes_of
from retta.runs.code_digest import value_digest
from retta.runs.experiment import Experiment
from retta.runs.lane import trial_lane
from retta.runs.resources import Resources

_LONGEST_LIST = 8  # a longer one goes by its digest


class Description(NamedTuple):
    node: Config  # the one that would configure the method
    classes: list[type[Method]]  # its own, and then its bases'

    def applied_to(self, experiment: Experiment) -> Experiment:
        """Replace the experiment's settings and traits. It keeps its name and its learner."""
        configured = experiment.settings["method"]
        kept = {key: configured[key] for key in ("name", "title", "oracle") if key in configured}
        node = self.node | kept | {"learner": configured.get("learner")}
        if node["name"] != self.node["name"]:  # it does not take a built-in method's place
            node.pop("table_rank", None)
        method = canonical(method_settings(node, self.classes))
        return replace(
            experiment,
            settings={**experiment.settings, "method": method},
            traits=traits_of(node, self.classes),
        )


def describe(experiment: Experiment, resources: Resources) -> Description:
    """Build the experiment's method, with one seed for all, since what it draws is no setting."""
    method = trial_lane(replace(experiment, seed=0), resources).method
    return Description(_node_of(method), _classes_of(method))


def factory_in(make: Any) -> Any:
    """Return the factory if `retta.wrap` made this function. Its node then says all already."""
    return make.keywords["factory"] if isinstance(make, partial) and make.func is Wrapped else None


def is_built_in(target: Any) -> bool:
    return isclass(target) and issubclass(target, Method) and target.__module__.startswith("retta.")


def target_of(cls: type) -> str:
    return f"retta.{cls.__name__}" if is_built_in(cls) else name_of(cls)


def names_of(cls: Any) -> Config:
    name = cls.defaults_from if is_built_in(cls) else cls.__name__.lower()
    return {"name": name, "title": cls.__name__}


def _classes_of(method: Method) -> list[type[Method]]:
    base = getattr(method, "base", None)
    return [type(method), *_classes_of(base)] if isinstance(base, Method) else [type(method)]


def _node_of(method: Method) -> Config:
    cls = type(method)
    node = names_of(cls) | {"_target_": target_of(cls)}
    if is_built_in(cls):
        file = built_in_options("method")[cls.defaults_from]
        node |= {key: file[key] for key in ("table_rank", "table_note") if key in file}
    for key, value in _settings_of(method):
        if key == "base" and isinstance(value, Method):
            node[key] = _node_of(value)
        else:
            node[f"own_{key}" if key in (*node, "base") else key] = _plain(value)
    return node


def _settings_of(method: Method) -> Iterator[tuple[str, Any]]:
    """Yield its dataclass fields, and those of its other public attributes that are plain."""
    declared: Any = fields(method) if is_dataclass(method) else ()
    is_shown = {field.name: field.repr for field in declared}
    for key, value in omit(attributes_of(method), ("learner", "fuse")).items():
        is_setting = not key.startswith("_") and (is_plain(value) or isinstance(value, Method))
        if is_shown.get(key, is_setting):
            yield key, value


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_LIST:
        return list(map(_plain, value))
    return value.__name__ if isroutine(value) or isclass(value) else value_digest(value)[:8]
