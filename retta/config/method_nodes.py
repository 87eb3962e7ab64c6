"""From a method's resolved node to its factory, its settings and its traits."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from inspect import isabstract
from typing import Any

from retta.config.schema import ABOUT_A_METHOD, OF_THE_RUNNER
from retta.config.targets import WRAP, bind, locate, parameters_of, require_arguments, wrapping
from retta.config.trees import Config, omit
from retta.errors import InputError, require, require_count
from retta.learner.capture.logs import as_given
from retta.learner.learner import Learner
from retta.methods.method import Method, traits_for
from retta.records.record import Traits
from retta.runs.method_factory import MethodFactory
from retta.system.calls import SUPPLIES

MakeMethod = Callable[..., Method]


def with_bases(node: Config) -> list[Config]:
    """Return the method's node, then its base's, and so on."""
    if "base" not in node:
        return [node]
    require(isinstance(node["base"], dict), "A method's base is a node, such as `base: ${base}`.")
    return [node, *with_bases(node["base"])]


def classes_of(node: Config) -> list[type[Method]]:
    """Return the class of the method and of each base. A function has the default traits."""
    return [traits_for(locate(each.get("_target_"), "method")) for each in with_bases(node)]


def method_factory(config: Config, make: MakeMethod | None = None) -> MethodFactory:
    """Return how to build the method. `make` takes the place of its `_target_`."""
    node, *bases = nodes = with_bases(config["method"])
    makers = [_maker(node, "method", config, make), *(_maker(b, "base", config) for b in bases)]
    classes = [traits_for(maker) for maker in makers]
    counts = [cls.source_count(each) for cls, each in zip(classes, nodes, strict=True)]
    fisher_samples = nodes[-1].get("fisher_samples")
    if fisher_samples is not None:
        require_count("fisher_samples", fisher_samples)
    learner = node.get("learner") or {}
    require(isinstance(learner, dict), "Set method.learner by its keys, such as `adapt`.")
    return MethodFactory(
        makers=makers[::-1],
        make_learner=partial(_learner(learner), lr=config["lr"], precision=config["precision"]),
        frozen=_frozen(learner.get("frozen") or []),
        source_samples=fisher_samples,
        most_source_samples=max(count or 0 for count in counts) or None,
        without_source=" ".join(cls.without_source for cls in classes).strip(),
        fuse=next(
            (m.keywords.get("fuse", False) for m in makers if traits_for(m).takes_fuse), False
        ),
    )


def method_settings(node: Config, classes: Sequence[type[Method]]) -> Config:
    """Return those of the node's keys that are settings of a cell."""
    settings = omit(node, (*ABOUT_A_METHOD, *classes[0].neutral_arguments(node)))
    if classes[0].version:
        settings = {"corrections": classes[0].version} | settings
    if "base" in node:
        settings["base"] = method_settings(node["base"], classes[1:])
    return settings


def traits_of(node: Config, classes: Sequence[type[Method]]) -> Traits:
    base = traits_of(node["base"], classes[1:]) if "base" in node else Traits()
    title = str(node.get("title") or node.get("name"))
    rank, note = node.get("table_rank"), node.get("table_note")
    require(isinstance(rank, int | float | None), f"table_rank must be a number, not {rank!r}.")
    require(isinstance(note, str | None), f"table_note must be a sentence, not {note!r}.")
    return Traits(
        title=classes[0].row_title(title, node, base.title or None),
        rank=() if rank is None else (rank, *base.rank),
        uses_lr=classes[0].uses_lr,
        notes=(note, *base.notes) if note else base.notes,
    )


def _maker(node: Config, where: str, config: Config, make: Any = None) -> partial[Method]:
    arguments = copy.deepcopy(omit(node, OF_THE_RUNNER))  # a cell's settings hold the originals
    shared = {}
    if node.get("_target_") == WRAP:
        factory = arguments.pop("factory", None)
        make = make or wrapping(factory)
        shared["lr"] = config["lr"]
    make = make or locate(node.get("_target_"), where)
    if traits_for(make).takes_fuse:
        shared["fuse"] = config["fuse"]
    if isabstract(make):
        lacking = " and ".join(sorted(make.__abstractmethods__))
        raise InputError(f"{make.__name__} must define {lacking}, as in `def step(self, inputs):`.")
    for name, bound in make.keywords.items() if isinstance(make, partial) else ():
        if isinstance(bound, list) and name in arguments and arguments[name] == as_given(bound):
            arguments[name] = bound  # the caller may be watching it
    declared = parameters_of(make, where)
    maker = bind({key: shared[key] for key in shared if key in declared} | arguments, where, make)
    require_arguments(maker, where, "learner", offered=SUPPLIES)
    return maker


def _learner(node: Config) -> partial[Learner]:
    optimizer = node.get("optimizer")
    given = node | optimizer if isinstance(optimizer, dict) else node
    for key in ("lr", "precision", "seed"):
        require(
            key not in given,
            f"The learner's {key} is a setting of its own. Write {key}={given.get(key)}.",
        )
    arguments = {key: value for key, value in omit(node, ["frozen"]).items() if value is not None}
    return bind({"_target_": "retta.Learner"} | arguments, "method.learner")


def _frozen(given: object) -> Sequence[str] | None:
    require(isinstance(given, str | list), "Give the frozen layers as names, such as [layer4].")
    if given == "auto":
        return None
    return list(map(str, given)) if isinstance(given, list) else [str(given)]
