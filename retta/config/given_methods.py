"""Methods that are given from Python: the jobs that each makes, and the settings that it has.

A class names the option that lends it a rate and a learner. A function is first called to see
which class it builds.
"""

from collections.abc import Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import partial
from inspect import isclass, isroutine
from typing import Any, NamedTuple

from retta.config.builder import Builder
from retta.config.composer import Composer
from retta.config.job_configs import FACTORY
from retta.config.loader import built_in_options
from retta.config.method_nodes import MakeMethod, method_settings, traits_of
from retta.config.objects import UserObjects
from retta.config.overrides import Grid, quoted
from retta.config.settings import canonical, name_of
from retta.config.targets import parameters_of
from retta.config.trees import Config, is_under, omit
from retta.config.user_methods import Option, factory_option, keys_of
from retta.errors import require
from retta.learner.capture.logs import as_given
from retta.methods.method import Method
from retta.methods.wrapped import Wrapped
from retta.runs.code.digest import value_digest
from retta.runs.experiment import Experiment

_LONGEST_LIST = 8  # a longer one goes by its digest


class Subsweep(NamedTuple):
    """The jobs of a command that have the same objects."""

    composer: Composer
    axes: Grid
    objects: UserObjects


def subsweeps(
    composer: Composer, typed: Grid, objects: UserObjects, builder: Builder
) -> list[Subsweep]:
    """Return one for the methods that the words name, if any, and one for each that is given."""
    if objects.options():
        composer = composer.with_options(objects.options())
    axes = objects.choosing_options(typed)
    is_any_named = not objects.methods or any("method" in row for row in composer.rows(typed))
    found = [Subsweep(composer, axes, replace(objects, method=None))] if is_any_named else []
    of_method = [key for key in axes if is_under(key, ("method", "base"))]
    for name, make in objects.methods.items():
        # Beside named methods, only the learner's settings are for a given one too.
        reachable = ["method.learner"] if is_any_named else _keys_of_function(make)
        others = [key for key in of_method if not is_under(key, reachable)]
        require(
            is_any_named or not others,
            f"{', '.join(others)} cannot reach a method that is given as a function. "
            "Set it in the function.",
        )
        subsweep = Subsweep(composer, omit(axes, others), replace(objects, method=make))
        found.append(_choosing_method(subsweep, name, builder))
    return found


def described(experiment: Experiment, make: MakeMethod, builder: Builder) -> Experiment:
    """Give the experiment the settings and traits of the method that `make` builds for it."""
    if _factory_in(make):  # whose arguments are in its node
        return experiment
    method = builder.built_method(experiment)
    configured, built = experiment.settings["method"], _node_of(method)
    kept = {key: configured[key] for key in ("name", "title", "oracle") if key in configured}
    if not _is_built_in(make):  # it may store its arguments in any form
        names = list(parameters_of(make, "method"))[1:]
        kept |= {name: configured[name] for name in names if name in configured and name != "base"}
    node = built | kept | {"learner": configured.get("learner")}
    if node["name"] != built["name"]:  # it does not take a built-in method's place in tables
        node.pop("table_rank", None)
    classes = _classes_of(method)
    settings = {**experiment.settings, "method": canonical(method_settings(node, classes))}
    return replace(experiment, settings=settings, traits=traits_of(node, classes))


def _keys_of_function(make: MakeMethod) -> list[str]:
    arguments = list(parameters_of(make, "method"))[1:]
    return [f"method.{name}" for name in ("learner", "name", "title", *arguments)]


def _choosing_method(subsweep: Subsweep, name: str | None, builder: Builder) -> Subsweep:
    """Choose an option for the given method, by the name under which a tuned file knows it."""
    composer, axes, objects = subsweep
    make = objects.method
    names = {"name": name, "title": name} if name else {}
    if factory := _factory_in(make):
        with_factory = factory_option(name_of(factory), make).node
        option = Option(None, lambda node: with_factory(node) | names)
        composer = composer.with_options({(FACTORY, name_of(factory)): option})
        choice = {"method": ["wrap"], FACTORY: [quoted(name_of(factory))]}
        return Subsweep(composer, axes | choice, objects)
    classes = [make] if isclass(make) else _classes_built_by(subsweep, builder)
    # A search that names a class gives it its parent's settings, so the chosen ones go with those.
    inherits = any("tuned" in row for row in composer.rows(axes))
    option = _option_for(make, classes, _names_of(classes[0]) | names, inherits)
    is_nameless = getattr(make, "__name__", "<lambda>") == "<lambda>"
    known: Any = classes[0] if is_nameless and len(classes) == 1 else make
    known_as = known.defaults_from if _is_built_in(known) else name_of(known)
    composer = composer.with_options({("method", known_as): option})
    return Subsweep(composer, axes | {"method": [known_as]}, objects)


def _option_for(make: MakeMethod, classes: Sequence[Any], names: Config, inherits: bool) -> Option:
    """Return the option of a method that is built of these classes, the innermost last."""
    # The target is only asked for its traits, and a user's class may not be importable.
    target = _target_of(classes[0]) if _is_built_in(classes[0]) else "retta.Method"
    return Option(
        getattr(classes[-1], "defaults_from", "tent"),
        lambda lender: names | {"_target_": target} | keys_of(make, lender, inherits),
    )


def _classes_built_by(subsweep: Subsweep, builder: Builder) -> list[type[Method]]:
    """Call the function on Tent's learner, as the first job would have that."""
    composer, axes, objects = subsweep
    option = _option_for(objects.method, [Method], {"name": "method"}, inherits=False)
    row = composer.rows(axes)[0] | {"method": ["tent"], "device": ["cpu"]}
    first = {key: values[:1] for key, values in omit(row, ["tuned"]).items()}
    (job,) = composer.with_options({("method", "tent"): option}).with_rows([first]).sweep({})
    return _classes_of(builder.built_method(builder.experiment(job, objects)))


def _factory_in(make: Any) -> Any:
    """Return the factory, if `retta.wrap` made this function."""
    return make.keywords["factory"] if isinstance(make, partial) and make.func is Wrapped else None


def _is_built_in(target: Any) -> bool:
    return isclass(target) and issubclass(target, Method) and target.__module__.startswith("retta.")


def _target_of(cls: type) -> str:
    return f"retta.{cls.__name__}" if _is_built_in(cls) else name_of(cls)


def _names_of(cls: Any) -> Config:
    name = cls.defaults_from if _is_built_in(cls) else cls.__name__.lower()
    return {"name": name, "title": cls.__name__}


def _classes_of(method: Method) -> list[type[Method]]:
    base = getattr(method, "base", None)
    return [type(method), *_classes_of(base)] if isinstance(base, Method) else [type(method)]


def _node_of(method: Method) -> Config:
    """Return the node that would configure a built method."""
    cls = type(method)
    node = _names_of(cls) | {"_target_": _target_of(cls)}
    if _is_built_in(cls):
        file = built_in_options("method")[cls.defaults_from]
        node |= {key: file[key] for key in ("table_rank", "table_note") if key in file}
    for key, value in _settings_of(method).items():
        if key == "base" and isinstance(value, Method):
            node[key] = _node_of(value)
        else:
            node[f"own_{key}" if key in (*node, "base") else key] = _plain(value)
    return node


def _settings_of(method: Method) -> Config:
    """Return its base, and the arguments that it declares as a dataclass's fields."""
    base = getattr(method, "base", None)
    settings = {"base": base} if isinstance(base, Method) else {}
    declared: Any = fields(method) if is_dataclass(method) else ()
    for field in declared:
        if field.init and field.repr and field.default_factory is MISSING:
            settings[field.name] = getattr(method, field.name)
    return omit(settings, ["learner", "fuse"] if method.takes_fuse else ["learner"])


def _plain(value: Any) -> Any:
    value = as_given(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_LIST:
        return list(map(_plain, value))
    return value.__name__ if isroutine(value) or isclass(value) else value_digest(value)[:8]
