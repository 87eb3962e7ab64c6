"""Objects given from Python: the jobs that they make, and the options that stand for them."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import isclass
from typing import Any, NamedTuple

from torch import nn

from retta.config.builder import Builder, Parts
from retta.config.composer import Composer
from retta.config.descriptions import describe, factory_in, is_built_in, names_of, target_of
from retta.config.job_configs import FACTORY, Options
from retta.config.method_nodes import MakeMethod
from retta.config.overrides import Grid, quoted
from retta.config.settings import name_of
from retta.config.targets import parameters_of
from retta.config.trees import Config, is_under, omit
from retta.config.unused_settings import Unused
from retta.config.user_methods import Option, factory_option, keys_of
from retta.data.torch_datasets import TorchDatasets
from retta.errors import require
from retta.learner.wrappers import unwrapped
from retta.methods.method import Method

_KEYWORDS_KEEP = {  # the keys that still mean something beside each keyword
    "model": (
        *("model.input", "model.normalization", "model.output"),
        *("model.lr", "model.top_layers", "model.name"),
    ),
    "data": ("data.name", "data.clean"),
}
_FOR_ANY_METHOD = ("method.learner", "method.title", "method.name")


class Subsweep(NamedTuple):
    """The jobs of a command that have the same objects."""

    composer: Composer
    axes: Grid
    parts: Parts


@dataclass(frozen=True)
class UserObjects:
    """The keywords of `retta.evaluate`."""

    model: nn.Module | None = None
    method: Any = None
    data: Any = None
    order: Any = None
    schedule: Any = None
    metrics: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require(
            self.model is None or isinstance(self.model, nn.Module),
            'The keyword model takes a torch.nn.Module. Name a model by a word: "model=vit_b_ln".',
        )
        for make in self._methods().values():
            require(
                callable(make) and not isinstance(make, Method),
                "The keyword method takes a function from a learner to a method, such as "
                'retta.Tent or lambda learner: Mine(learner). Name one by a word: "method=tent".',
            )
        require(
            not isinstance(self.data, str),
            'The keyword data takes Datasets. Name a data set by words: "data=pacs".',
        )
        require(
            isinstance(self.metrics or {}, Mapping),
            'Give each metric a name, as in metrics={"brier": Brier}.',
        )

    def __bool__(self) -> bool:
        return any(given is not None for given in vars(self).values())

    def subsweeps(self, composer: Composer, builder: Builder, typed: Grid) -> list[Subsweep]:
        """Return one for the methods that the overrides name, if any, and one for each given."""
        if not self:
            return [Subsweep(composer, typed, Parts())]
        options = self._options()
        shared = Subsweep(composer.with_options(options), self._axes(typed), self._parts())
        is_any_named = self.method is None or any("method" in row for row in composer.rows(typed))
        found = [shared] if is_any_named else []
        if not is_any_named:
            self._require_reachable(typed)
        for name, make in self._methods().items():
            reaching = {
                key: values
                for key, values in shared.axes.items()
                if not is_under(key, ("method", "base")) or _reaches(key, make, is_any_named)
            }
            others = shared._replace(axes=reaching, parts=replace(shared.parts, method=make))
            found.append(_with_method(others, options, name, builder))
        self._warn_of_replaced(found[0])
        return found

    def unused_settings(self) -> Unused:
        """Return the keys whose place an object takes."""
        parts = self._parts()
        unused = {f"metrics.{name}": "the keyword metrics has it too." for name in parts.metrics}
        for key in parts.of_scenario:
            unused[f"scenario.{key}"] = f"the keyword {key} takes its place."
        return unused

    def _methods(self) -> Mapping[str | None, Any]:
        if self.method is None:
            return {}
        return self.method if isinstance(self.method, Mapping) else {None: self.method}

    def _parts(self) -> Parts:
        data = None
        if self.data is not None:
            datasets = self.data if isinstance(self.data, Mapping) else {"data": self.data}
            data = partial(TorchDatasets, datasets)
        metrics = {
            name: _Copies(metric) if not isclass(metric) and hasattr(metric, "update") else metric
            for name, metric in (self.metrics or {}).items()
        }
        return Parts(self.model, None, data, self.order, self.schedule, metrics)

    def _options(self) -> Options:
        options = {} if self.model is None else {**options_for_model(self.model)}
        if self.data is not None:
            options["data", "datasets"] = Option(
                "pocket", lambda _: {"name": "datasets", "clean": None}
            )
        return options

    def _axes(self, typed: Grid) -> Grid:
        """Choose the options that stand for the model and the data."""
        for group, kept in _KEYWORDS_KEEP.items():
            for key in typed if getattr(self, group) is not None else ():
                require(
                    not is_under(key, [group]) or is_under(key, kept),
                    f"The word {key}= and the keyword {group} both choose the {group}. Give one.",
                )
        if self.model is not None:
            typed = typed | {"model": ["custom"]}
        if self.data is not None:
            typed = {"corruption": ["none"]} | typed | {"data": ["datasets"]}
        return typed

    def _require_reachable(self, typed: Grid) -> None:
        for key in (key for key in typed if is_under(key, ("method", "base"))):
            require(
                any(_reaches(key, make, False) for make in self._methods().values()),
                f"{key} cannot reach a method that is given as a function. Set it in the function.",
            )

    def _warn_of_replaced(self, subsweep: Subsweep) -> None:
        """Say so if a scenario loses the order or schedule that it was chosen for."""
        usual = {"order": "shuffled", "schedule": "episodic"}
        jobs = subsweep.composer.sweep(subsweep.axes)
        for key in subsweep.parts.of_scenario:
            if any(is_under(typed, [f"scenario.{key}"]) for typed in subsweep.axes):
                continue
            nodes = (job.config["scenario"] for job in jobs)
            for name in {
                node.get("name") for node in nodes if node.get(key, usual[key]) != usual[key]
            }:
                warnings.warn(
                    f"The {key} of scenario={name} has no effect: the keyword {key} "
                    "takes its place.",
                    stacklevel=1,
                )


def options_for_model(model: nn.Module) -> Options:
    """Make `model=custom` stand for this model."""
    names = {"_target_": name_of(type(model)), "name": type(unwrapped(model)).__name__}
    return {("model", "custom"): Option("custom", lambda node: node | names)}


@dataclass(frozen=True)
class _Copies:
    """Gives each cell a metric of its own."""

    metric: object

    def __call__(self) -> object:
        return copy.deepcopy(self.metric)


def _reaches(key: str, make: MakeMethod, is_beside_named: bool) -> bool:
    """Return whether a key is for this method. Beside named ones, only the learner's keys are."""
    if is_beside_named:
        return is_under(key, ["method.learner"])
    arguments = list(parameters_of(make, "method"))[1:]
    return is_under(key, [*_FOR_ANY_METHOD, *(f"method.{name}" for name in arguments)])


def _with_method(
    subsweep: Subsweep, options: Options, name: str | None, builder: Builder
) -> Subsweep:
    """Choose an option for the given method, by the name under which a tuned file knows it."""
    composer, axes, parts = subsweep
    make: Any = parts.method
    names = {"name": name, "title": name} if name else {}
    if factory := factory_in(make):
        added = factory_option(name_of(factory), make).node
        option = Option(None, lambda node: added(node) | names)
        composer = composer.with_options({**options, (FACTORY, name_of(factory)): option})
        choice = {"method": ["wrap"], FACTORY: [quoted(name_of(factory))]}
        return Subsweep(composer, axes | choice, parts)
    classes = [make] if isclass(make) else _classes_built_by(subsweep, options, builder)
    # A search that names a class gives it its parent's settings, so the chosen ones go with those.
    inherits = any("tuned" in row for row in composer.rows(axes))
    option = _option_for(make, classes, names_of(classes[0]) | names, inherits)
    is_lambda = getattr(make, "__name__", "<lambda>") == "<lambda>"
    known_as = _choice_of(classes[0] if is_lambda and len(classes) == 1 else make)
    composer = composer.with_options({**options, ("method", known_as): option})
    return Subsweep(composer, axes | {"method": [known_as]}, parts)


def _option_for(make: MakeMethod, classes: Sequence[Any], names: Config, inherits: bool) -> Option:
    """Return the option of a method that is built of these classes, the innermost last."""
    # The target is only asked for its traits, and a user's class may not be importable.
    target = target_of(classes[0]) if is_built_in(classes[0]) else "retta.Method"
    return Option(
        getattr(classes[-1], "defaults_from", "tent"),
        lambda lender: names | {"_target_": target} | keys_of(make, lender, inherits),
    )


def _classes_built_by(subsweep: Subsweep, options: Options, builder: Builder) -> list[type]:
    """Call the function on Tent's learner. Return the class that it builds, and its bases'."""
    composer, axes, parts = subsweep
    make: Any = parts.method
    option = _option_for(make, [Method], {"name": "method"}, inherits=False)
    composer = composer.with_options({**options, ("method", "tent"): option})
    row = composer.rows(axes)[0] | {"method": ["tent"], "device": ["cpu"]}
    first = {key: values[:1] for key, values in omit(row, ["tuned"]).items()}
    job = composer.with_rows([first]).sweep({})[0]
    return describe(builder.experiment(job, parts), builder.resources).classes


def _choice_of(target: Any) -> str:
    return target.defaults_from if is_built_in(target) else name_of(target)
