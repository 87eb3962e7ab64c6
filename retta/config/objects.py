"""Objects given from Python, put into a configuration in place of the nodes that name them."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from inspect import isclass, isroutine
from typing import Any

import torch
from torch import nn

from retta.config.builder import Builder
from retta.config.composer import ROOT, Composed, Composer
from retta.config.idle import Unread
from retta.config.overrides import Grid
from retta.config.own_class import option_of
from retta.config.settings import corrections_of
from retta.config.trees import Config, is_under, omit
from retta.data.torch_datasets import TorchDatasets
from retta.errors import require
from retta.learner.learner import Learner
from retta.learner.wrappers import unwrapped
from retta.methods.method import Method
from retta.runs.by_value import attributes_of, qualified_name
from retta.runs.code_digest import value_digest
from retta.runs.lane import trial_lane
from retta.streams.scenario import Scenario

_KEYWORDS_KEEP = {  # the words that still mean something beside each keyword
    "model": (
        *("model.input", "model.normalization", "model.output"),
        *("model.lr", "model.top_layers", "model.name"),
    ),
    "data": ("data.name", "data.clean"),
}
_FOR_ANY_METHOD = ("method.learner", "method.title", "method.name")
_NO_SETTINGS = ("learner", "fuse")


@dataclass(frozen=True)
class UserObjects:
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

    def sweep(self, composer: Composer, builder: Builder, typed: Grid) -> list[Composed]:
        """The methods that the words name, if any, and then those given here."""
        typed = self._with_stand_ins(typed)
        nodes = self._nodes()

        def composed(axes: Grid) -> list[Composed]:
            found = composer.sweep(axes)
            self._warn_of_replaced(found)
            return [Composed(choices, _merged(config, nodes)) for choices, config in found]

        if self.method is None:
            return composed(typed)
        is_beside = "method" in typed or any("method" in row for row in composer.rows())
        own = [key for key in typed if is_under(key, ("method", "base"))]
        for key in own:
            require(
                is_beside or is_under(key, _FOR_ANY_METHOD),
                f"{key} cannot reach a method that is given as a function. Set it in the function.",
            )
        others = omit(typed, [key for key in own if not is_under(key, _FOR_ANY_METHOD[:1])])
        names = {} if is_beside else {key: typed[key] for key in own if key in _FOR_ANY_METHOD[1:]}
        typed_names = [key.removeprefix("method.") for key in names]
        sweep = composed(typed) if is_beside else []

        def built(each: Composed, make: Callable[..., Method]) -> Method:
            torch.default_generator.manual_seed(0)  # what it draws must not change its identity
            return trial_lane(
                builder.experiment(_with_method(each, make)), builder.resources
            ).method

        for name, make in self._methods().items():
            plain = composed(omit(others, own) | {"method": ["tent"]})[0]
            like = _built_in_like(built(plain, make))
            for each in composed(others | names | {"method": [like]}):
                described = _described(built(each, make), name)
                described |= {key: each.config["method"][key] for key in typed_names}
                sweep.append(_with_method(each, make, described))
        return sweep

    def unread(self, composer: Composer, job: Composed) -> Unread:
        """The keys whose place an object takes."""
        for part in ("order", "schedule"):
            if getattr(self, part) is not None:
                yield [f"scenario.{part}"], f"the keyword {part} takes its place."
        yield [f"metrics.{name}" for name in self.metrics or ()], "the keyword metrics has it too."
        if "described" in job.config["method"]:
            lent = ("learner", "default_lr", "name", "title")
            keys = omit(composer.unresolved(job.choices)["method"], lent)
            yield [f"method.{key}" for key in keys], "the function makes the method. Set it there."

    def _warn_of_replaced(self, sweep: Sequence[Composed]) -> None:
        """A scenario that is chosen for its order or schedule keeps little more than its name."""
        for part in ("order", "schedule"):
            for choices, config in sweep if getattr(self, part) is not None else ():
                usual, node = getattr(Scenario, part), config["scenario"]
                is_typed = any(is_under(key, [f"scenario.{part}"]) for key in choices)
                if not is_typed and node.get(part, usual) != usual:
                    warnings.warn(
                        f"The {part} of scenario={node.get('name')} has no effect: the keyword "
                        f"{part} takes its place.",
                        stacklevel=1,
                    )
                    break

    def _methods(self) -> Mapping[str | None, Any]:
        is_several = isinstance(self.method, Mapping)
        return {} if self.method is None else self.method if is_several else {None: self.method}

    def _with_stand_ins(self, typed: Grid) -> Grid:
        """Options that bring no settings of their own, for the groups that objects replace."""
        for group, kept in _KEYWORDS_KEEP.items():
            for key in typed if getattr(self, group) is not None else ():
                require(
                    not is_under(key, [group]) or is_under(key, kept),
                    f"The word {key}= and the keyword {group} both choose the {group}. Give one.",
                )
        if self.model is not None:
            name = typed.get("model.name") or [type(unwrapped(self.model)).__name__]
            own = {"model": ["custom"], "model._target_": ["live"], "+model.name": name}
            typed = omit(typed, ["model.name"]) | own
        if self.data is not None:
            own = {"data": ["folder"], "data.root": ["live"]}
            typed = {"corruption": ["none"], "data.name": ["datasets"]} | typed | own
        return typed

    def _nodes(self) -> Config:
        nodes: Config = {"scenario": {}, "metrics": {}}
        if self.model is not None:
            nodes["model"] = {"_target_": self.model}
        if self.data is not None:
            datasets = self.data if isinstance(self.data, Mapping) else {"data": self.data}
            nodes["data"] = {"_target_": _Datasets(datasets)}
            nodes["data"] |= dict.fromkeys(("root", "labelled"))
        for key in ("order", "schedule"):
            if (given := getattr(self, key)) is not None:
                nodes["scenario"][key] = given
        for name, metric in (self.metrics or {}).items():
            is_made = not isclass(metric) and hasattr(metric, "update")
            nodes["metrics"][name] = _Copies(metric) if is_made else metric
        return nodes


class _Datasets:
    """Stands between the Datasets and the configuration, so that no setting holds them."""

    def __init__(self, datasets: Mapping[str, Any]) -> None:
        self.datasets = datasets

    def __call__(self, clean: str | None = None) -> TorchDatasets:
        return TorchDatasets(self.datasets, clean)


@dataclass(frozen=True)
class _Copies:
    """Each cell needs a metric of its own."""

    metric: object

    def __call__(self) -> object:
        return copy.deepcopy(self.metric)


def _merged(config: Config, nodes: Config) -> Config:
    return config | {key: (config.get(key) or {}) | node for key, node in nodes.items()}


def _with_method(composed: Composed, make: Any, described: Config | None = None) -> Composed:
    """The configured method lends its rate and its learner, and nothing else."""
    choices, config = composed
    learner = {"learner": config["method"].get("learner")}
    node = {"_target_": make, "name": "method"} | learner
    if described:
        node["described"] = described | learner
        node["name"] = described["name"]
    return Composed(choices, config | {"method": node})


def _built_in_like(method: Method) -> str:
    """The option whose rate and learner suit it: its innermost base's, or else Tent's."""
    while isinstance(getattr(method, "base", None), Method):
        method = method.base  # type: ignore[attr-defined]
    return next(filter(None, (option_of(cls, ROOT) for cls in type(method).__mro__)), "tent")


def _described(method: Method, name: str | None = None) -> Config:
    """A built method as the node that would configure it."""
    cls, option = type(method), option_of(type(method), ROOT)
    node: Config = {"name": option or cls.__name__.lower(), "title": cls.__name__}
    node |= {"name": name, "title": name} if name else {}
    node["_target_"] = f"retta.{cls.__name__}" if option else qualified_name(cls)
    declared: Any = fields(method) if is_dataclass(method) else ()
    hidden = [each.name for each in declared if not each.repr]
    for key, value in omit(attributes_of(method), (*_NO_SETTINGS, *hidden)).items():
        if key == "base" and isinstance(value, Method):
            node[key] = _described(value)
        elif not isinstance(value, Learner):
            node[f"own_{key}" if key in node or key == "base" else key] = _plain(value)
    return corrections_of(cls) | node


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple) and len(value) <= 8:
        return list(map(_plain, value))
    return value.__name__ if isroutine(value) or isclass(value) else value_digest(value)[:8]
