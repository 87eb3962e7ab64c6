"""From one job's choices to its configuration, in three steps.

1. Hydra composes the options that the job chooses, once for each distinct choice.
2. The other values are assigned, and OmegaConf resolves the whole.
3. The seed, the severity and the rate are set last, so that a sweep over them resolves once.
"""

from collections.abc import Collection, Mapping
from functools import cache

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from retta.config import nodes, user_methods
from retta.config.loader import Loader
from retta.config.overrides import Choices, to_overrides, value_of
from retta.config.schema import OF_THE_LEARNER
from retta.config.targets import WRAP, locate
from retta.config.trees import Config, is_under, omit
from retta.config.user_methods import Option
from retta.data.domain import ALL_CORRUPTIONS, CLEAN
from retta.errors import require

Items = tuple[tuple[str, str], ...]  # choices, as a key of a cache
Options = Mapping[tuple[str, str], Option]  # by group and name

FACTORY = "method.factory"
LEARNER_KEYS = tuple(f"method.learner.{name}" for name in OF_THE_LEARNER)
_OPTIMIZER = "method.learner.optimizer"
_SET_LAST = ("seed", "severity", "lr")
# These only lend their values to other keys, and resolving them would double the time.
_LEFT_UNRESOLVED = ("hydra", "base", "model.tuned")
# These take any key, with no + before it.
_OPEN = ("scenario.order", "scenario.schedule", "metrics")
# An order or schedule that is chosen by name brings its setting to any scenario.
_BROUGHT_BY = {
    "scenario.imbalance": ("scenario.order", "label_shift"),
    "scenario.concentration": ("scenario.order", "dirichlet"),
    "scenario.rounds": ("scenario.schedule", "recurring"),
}
_FROM_BASE = {
    "default_lr": "${oc.select:.base.default_lr,${model.lr}}",
    "learner": "${oc.select:.base.learner,null}",
}


class JobConfigs:
    """Makes the configurations of one command's jobs.

    Args:
        name: of the primary file, which is "config" or a sweep's.
        options: those that are made in Python, for objects.
    """

    def __init__(self, loader: Loader, name: str, options: Options) -> None:
        self._loader = loader
        self._name = name
        self._options = options
        self._is_group = cache(self._names_group)
        self._shared_tree = cache(self._tree)
        self._takes = cache(self._takes_key)
        self._resolved = cache(self._resolve)
        self._resolved_for_any = cache(self._resolve_for_any)

    def fitting(self, choices: Choices) -> Choices:
        """Return those of the choices that this job has a setting for."""
        return {key: value for key, value in choices.items() if self.fits(key, choices)}

    def fits(self, key: str, choices: Choices) -> bool:
        is_brought = key in _BROUGHT_BY and _BROUGHT_BY[key] in choices.items()
        return is_brought or self._is_group(key) or self._takes(self._options_in(choices), key)

    def resolved(self, choices: Choices) -> Config:
        """Return the plain configuration. Jobs share its parts, so change none of them."""
        options = self._options_in(choices)
        values = self._values_in(choices)
        last = {key: value_of(values[key]) for key in _SET_LAST if key in values}
        last = {key: value for key, value in last.items() if not isinstance(value, str)}
        shared = self._resolved_for_any(options, tuple(omit(values, last).items()), tuple(last))
        if shared is None:
            return self._resolved(options, tuple(values.items()))
        return shared | last

    def tree(self, choices: Choices) -> DictConfig:
        """Return a new, unresolved configuration with Hydra's own node."""
        values = tuple(self._values_in(choices).items())
        with nodes.resolving():
            return self._with_values(self._options_in(choices), values)

    def keys(self, choices: Choices) -> set[str]:
        with nodes.resolving():
            tree = self._shared_tree(self._options_in(choices))
            return {key for key in nodes.dotted_keys(tree) if not is_under(key, ["hydra"])}

    def hydra_overrides(self, choices: Choices) -> list[str]:
        """Return the overrides by which Hydra composes this job's options."""
        return self._for_hydra(self._options_in(choices))[0]

    def _options_in(self, choices: Choices) -> Items:
        """Return the choices that decide which keys there are."""
        values = omit(self._values_in(choices), [FACTORY])
        return tuple(sorted(omit(choices, values).items()))

    def _values_in(self, choices: Choices) -> Choices:
        return {
            key: value
            for key, value in choices.items()
            # A severity's file says no more than its number.
            if not self._is_group(key) or (key == "severity" and value.isdecimal())
        }

    def _names_group(self, key: str) -> bool:
        """Return whether only Hydra can apply the key."""
        group = key.lstrip("+").partition("@")[0]
        return group == "hydra.searchpath" or (
            "." not in group and bool(self._loader.options(group))
        )

    def _for_hydra(self, options: Items) -> tuple[list[str], dict[str, Option]]:
        """Put a built-in option in place of each that has no file, and return those by group."""
        overrides, made = [], {}
        for group, name in omit(dict(options), [FACTORY]).items():
            option = self._made_in_python(group, name)
            if option is None:
                overrides += to_overrides({group: name})
            else:
                made[group] = option
                overrides.append(f"{group}={option.like}" if option.like else f"~{group}")
        return overrides, made

    def _made_in_python(self, group: str, name: str) -> Option | None:
        if (group, name) in self._options:
            return self._options[group, name]
        if group in ("method", "base") and "." in name:
            has_file = name.removesuffix(".yaml") in self._loader.options(group)
            return None if has_file else user_methods.named_option(group, name)
        if group == "corruption":
            return self._switches(value_of(name))
        return None

    def _switches(self, chosen: object) -> Option | None:
        """Switch single corruptions on without a file, since a data set may have its own."""
        names = list(map(str, chosen if isinstance(chosen, list) else [chosen]))
        families = set(self._loader.options("corruption")) - {*ALL_CORRUPTIONS, CLEAN}
        if families & {*names}:
            return None
        return Option(None, lambda node: dict.fromkeys(names, True) | node)

    def _tree(self, options: Items) -> DictConfig:
        overrides, made = self._for_hydra(options)
        tree = self._loader.compose(self._name, overrides)
        for group, option in made.items():
            tree[group] = option.node(nodes.unresolved(tree.get(group, DictConfig({}))))
        require(OmegaConf.is_dict(tree.method), "Choose a method by its name, as in method=tent.")
        if tree.method.get("_target_") == WRAP:
            typed = dict(options).get(FACTORY)
            self._add_factory(tree, value_of(typed) if typed else nodes.value_at(tree, FACTORY))
        if nodes.has_key(tree, "method.base"):
            for key in omit(_FROM_BASE, list(tree.method)):
                tree.method[key] = _FROM_BASE[key]
        return tree

    def _add_factory(self, tree: DictConfig, name: str | None) -> None:
        require(name, "Name the function to wrap, as in method.factory=my_module.setup.")
        option = self._options.get((FACTORY, str(name))) or user_methods.factory_option(str(name))
        tree.method = option.node(nodes.unresolved(tree.method))

    def _takes_key(self, options: Items, key: str) -> bool:
        bare = key.lstrip("+")
        with nodes.resolving():
            tree = self._shared_tree(options)
            if key.startswith("+") and "." in bare:
                return nodes.has_key(tree, bare.partition(".")[0])
            if is_under(bare, LEARNER_KEYS):
                return getattr(locate(tree.method.get("_target_"), "method"), "uses_lr", True)
            return is_under(bare, _OPEN) or nodes.has_key(tree, _place_of(tree, bare))

    def _with_values(self, options: Items, values: Items) -> DictConfig:
        tree = self._tree(options)
        # A part is named before it gets its arguments.
        for key, value in sorted(values, key=lambda item: item[0].count(".")):
            nodes.assign(tree, _place_of(tree, key.lstrip("+")), value_of(value))
        _complete_optimizer(tree)
        return tree

    def _resolve(self, options: Items, values: Items) -> Config:
        with nodes.resolving():
            return _plain(self._with_values(options, values))

    def _resolve_for_any(
        self, options: Items, values: Items, keys: Collection[str]
    ) -> Config | None:
        """Resolve all but these keys. Return None if another value depends on one of them."""
        with nodes.resolving():
            tree = self._with_values(options, values)
            for key in keys:
                tree[key] = f"${{{key}}}"  # a circle, so whatever reads it fails
            try:
                return _plain(tree, without=keys)
            except InterpolationResolutionError:
                return None


def _place_of(tree: DictConfig, key: str) -> str:
    """Return the key that a setting changes. A wrapped factory's `lr` is the job's rate."""
    return "lr" if key == "method.lr" and tree.method.get("_target_") == WRAP else key


def _complete_optimizer(tree: DictConfig) -> None:
    """Give an optimizer's name, or only its arguments, the form that a file would have."""
    given = nodes.value_at(tree, _OPTIMIZER)
    if isinstance(given, str):
        nodes.assign(tree, _OPTIMIZER, {"_target_": given, "_partial_": True})
    elif isinstance(given, DictConfig):
        if "_target_" not in list(given):
            given.merge_with(
                {"_target_": "torch.optim.SGD", "momentum": given.get("momentum", 0.9)}
            )
        given["_partial_"] = True


def _plain(tree: DictConfig, without: Collection[str] = ()) -> Config:
    """Resolve the tree. Its `base` is the method's, or is empty if the method does not take it."""
    config = nodes.resolved(tree, (*_LEFT_UNRESOLVED, *without))
    method = config["method"]
    require(isinstance(method, dict), "Choose a method by its name, as in method=tent.")
    base = method.get("base")
    config["base"] = base if base and tree.method.base is tree.base else {}
    # A method keeps those settings of its base's learner that it does not change.
    inherited = base.get("learner") if isinstance(base, dict) else None
    if isinstance(inherited, dict) and isinstance(method.get("learner"), dict):
        method["learner"] = inherited | method["learner"]
    return config
