"""From the words of a command to one resolved configuration per experiment."""

import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from retta.config import own_class, trees
from retta.config.hydra_internals import Loader, own_resolvers
from retta.config.mistakes import check_bases, check_domains, check_user_folder, unknown_key
from retta.config.overrides import (
    Choices,
    Grid,
    combinations,
    interval_of,
    parse_axes,
    require_few_jobs,
    spelling_of,
    to_overrides,
    value_of,
)
from retta.config.trees import Config
from retta.config.tuned import Entry, completed, entries_for, read_tuned
from retta.errors import InputError, first_line, require, require_choice

# conf/ and sweeps/ lie inside the installed package, and beside it in a checkout.
_PACKAGE = Path(__file__).resolve().parent.parent
ROOT = _PACKAGE if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent

# A built-in option of one of these groups sets that group's node and nothing else.
_APART = ("method", "base", "model", "corruption", "severity", "scenario")
# Keys under these need no + before them.
_OPEN = ("scenario.order.", "scenario.schedule.", "metrics.")
_DECIDING = ("base", "model", "data", "scenario")
_OF_THE_FILE = ("hydra", "rows", "one_seed")  # and of none of its jobs
_NOT_THE_TWINS = ("data.", "model.", "+model.pocket")
# Released commands name their own network for these, and count on model=custom as the default.
_ONCE_CUSTOM = ("cifar10_c", "cifar100_c")
# A part that is chosen by name brings its setting to any scenario.
_BROUGHT_BY = {
    ("scenario.order", "label_shift"): "scenario.imbalance",
    ("scenario.order", "dirichlet"): "scenario.concentration",
    ("scenario.schedule", "recurring"): "scenario.rounds",
}
_FROM_BASE = {
    "default_lr": "${oc.select:.base.default_lr,${model.lr}}",
    "learner": "${oc.select:.base.learner,null}",
}


class Composed(NamedTuple):
    choices: Choices
    config: Config  # resolved, without Hydra's own node; its parts are shared, so change none


class _SweepFile(NamedTuple):
    rows: list[Grid]  # each with the axes that all rows share
    one_seed: Sequence[str] = ()  # the methods that take only the first of the file's seeds


class Composer:
    """Hydra takes a tenth of a second to compose, so it meets each option once, not each job."""

    def __init__(self, config_name: str | None = None, config_dir: str | None = None) -> None:
        self.name = (config_name or "config").removesuffix(".yaml")
        user_folders = [Path(config_dir).resolve()] if config_dir else []
        self.import_paths = [*user_folders, Path.cwd()]
        for folder in user_folders:
            check_user_folder(folder, ROOT)
        self.loader = Loader(self.name, [ROOT / "conf", ROOT / "sweeps", *user_folders])
        self._options = cache(
            lambda key: [] if "." in key else self.loader.options(key.lstrip("+"))
        )
        require_choice("sweep or config", self.name, self._options(""))
        self._from_hydra, self._assembled = cache(self._ask_hydra), cache(self._assemble)
        self._resolved, self._keys = cache(self._resolve), cache(self._known_keys)
        self._is_apart, self._file = cache(_is_apart), cache(self._read_file)
        self._without_sweep = cache(lambda: Composer(None, config_dir))
        self._tuned = cache(lambda file: read_tuned(Path(file).expanduser()))
        self._sweeps: dict[str, list[Composed]] = {}
        self._anchors: dict[tuple[Any, ...], dict[str, str]] = {}

    def with_rows(self, rows: list[Grid]) -> "Composer":
        """For the same files, but with these rows in place of the sweep's."""
        other = copy.copy(self)
        other._file, other._sweeps = cache(lambda: _SweepFile(rows)), {}
        return other

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Within the block, the user's modules can be imported."""
        sys.path += (added := list(map(str, self.import_paths)))
        try:
            yield
        finally:
            for folder in added:  # the last of each, in case the caller had it too
                del sys.path[-1 - sys.path[::-1].index(folder)]

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """By Hydra alone."""
        with explained():
            return self.loader.compose(overrides)

    def sweep(self, typed: Grid) -> list[Composed]:
        """The sweep's rows, crossed with its axes; a typed value replaces the sweep's.

        A setting such as `method.chunk` goes to the jobs that have it, and must fit at least one.
        """
        if repr(typed) not in self._sweeps:
            self._sweeps[repr(typed)] = self._sweep(typed)
        return self._sweeps[repr(typed)]

    def require_known(self, typed: Grid) -> None:
        """For words that the rows hold already."""
        self._sweep({}, typed)

    def _sweep(self, added: Grid, typed: Grid | None = None) -> list[Composed]:
        check_domains(typed := typed or added)
        require_few_jobs(rows := self.rows(added))
        fitting, known = dict[frozenset[Any], Choices](), set[frozenset[str]]()
        with explained():
            for choices, entry in (each for row in rows for each in self._jobs_in(row)):
                if choices.get("data") in _ONCE_CUSTOM and "model._target_" in choices:
                    choices = {"model": "custom", **choices}
                keys = self._keys(self._groups(choices))
                keys |= {own for word, own in _BROUGHT_BY.items() if word in choices.items()}
                known.add(keys)
                for key in (key for key in entry.chosen if not self._fits(key, keys)):
                    raise InputError(
                        f"The tuned settings have {key}, which method={choices['method']} no "
                        "longer has. Run `retta tune` again."
                    )
                kept = {key: value for key, value in choices.items() if self._fits(key, keys)}
                fitting[frozenset(kept.items())] = kept
            for key in typed:
                if not any(self._fits(key, keys) for keys in known):
                    raise unknown_key(key.lstrip("+"), set[str]().union(*known), ROOT)
            composed = list(map(self._composed, fitting.values()))
        check_bases([each.config for each in composed], [key.lstrip("+") for key in typed])
        return composed

    def _jobs_in(self, row: Grid) -> Iterator[tuple[Choices, Entry]]:
        """Each with the tuned settings that it has taken."""
        for key, values in row.items():
            require(
                not interval_of(values[0]),
                f"An interval is for `retta tune`. To run values of {key}, join them with commas.",
            )
        for choices in combinations(row):
            entries = [Entry({}, {})]
            if file := value_of(choices.get("tuned", "null")):
                entries = entries_for(choices, self._tuned(str(file)), str(file))
            yield from ((completed(choices, entry), entry) for entry in entries)

    @property
    def is_built_in(self) -> bool:
        return self.name == "config" or (ROOT / f"sweeps/{self.name}.yaml").is_file()

    def rows(self, typed: Grid | None = None) -> list[Grid]:
        """The sweep's rows, in which a typed value replaces the file's."""
        (rows, one_seed), typed = self._file(), typed or {}
        few = () if "seed" in typed else one_seed
        return [part for row in rows for part in _at_one_seed(row | typed, few)]

    def _read_file(self) -> _SweepFile:
        if self.name == "config":
            return _SweepFile([{}])
        primary = self.compose([])
        require(
            "rows" in primary, f"{self.name}.yaml must start with `defaults: [config, _self_]`."
        )
        common = parse_axes(f"{k}={v}" for k, v in (primary.hydra.sweeper.params or {}).items())
        one_seed = primary.get("one_seed", [])
        require(
            one_seed == [] or OmegaConf.is_list(one_seed),
            f"one_seed in {self.name}.yaml must be a list of methods, such as [memo].",
        )
        rows = [common | parse_axes(row.split()) for row in primary.rows or [""]]
        return _SweepFile(rows, list(one_seed))

    def unresolved(self, choices: Choices) -> Config:
        groups = self._groups(choices, with_launcher=True)
        return _with(self._assembled(groups)[0], trees.omit(choices, dict(groups)))

    def reach(self, choices: Choices, key: str, leaf: str) -> set[str] | None:
        """The keys whose values follow from `leaf`, which is the chosen `key` or lies within it.

        None if that cannot be told.
        """
        if key in dict(self._groups(choices, with_launcher=True)):
            tree = self.unresolved(choices)
            launcher = trees.omit(tree["hydra"]["launcher"], ["submitit_folder"])
            is_read = leaf in trees.references([trees.omit(tree, ["hydra"]), launcher])
            return (
                None if is_read or leaf == "hydra/launcher" else {leaf.replace("hydra/", "hydra.")}
            )
        with suppress(InputError), explained():
            config = self._composed(choices).config
            other = {key if leaf == key.lstrip("+") else leaf: _other_than(config, leaf)}
            return trees.differences(config, self._composed({**choices, **other}).config)
        return None

    def options_in(self, choices: Choices) -> dict[str, str]:
        """Of the groups that decide an experiment, whether a word or a default chose them."""
        usual = self.unresolved(choices)["hydra"]["runtime"]["choices"]
        return {group: choices.get(group, usual[group]) for group in _DECIDING}

    def file_words(self, choices: Choices) -> dict[str, str]:
        """Words for what the sweep's file sets outside its rows, by `defaults` or by its keys."""
        if self.name == "config":
            return {}
        plain, options = self._without_sweep(), self.options_in(choices)
        groups = {g: own for g, own in options.items() if own != plain.options_in(choices)[g]}
        ours, theirs = self.unresolved(choices), plain.unresolved({**groups, **choices})
        keys = trees.differences(*(trees.omit(own, _OF_THE_FILE) for own in (ours, theirs)))
        known = plain._keys(plain._groups({**groups, **choices}))
        return groups | {
            "+" * (key not in known) + key: spelling_of(trees.at(ours, key.split(".")))
            for key in sorted(keys)
        }

    def for_hydra(self, choices: Choices) -> list[str]:
        """The words that choose the groups and set up the launcher."""
        return self._with_lenders(to_overrides(dict(self._groups(choices, with_launcher=True))))[0]

    def _with_lenders(self, words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The words with a built-in option in place of each class, and the classes by group."""
        plain, classes = [], {}
        for word in words:
            group, _, option = word.partition("=")
            if own_class.is_own_class(group, option, self._options(group)):
                with self.importing():
                    word = f"{group}={own_class.lender_of(option, group, ROOT)}"
                classes[group] = option
            plain.append(word)
        return plain, classes

    def _composed(self, choices: Choices) -> Composed:
        groups = self._groups(choices, with_launcher=True)
        tree, read = self._assembled(groups)
        values = trees.omit(choices, dict(groups))
        read = read | trees.references(list(map(value_of, values.values())))
        # Resolving is slow too. What no interpolation reads, such as the seed, is set afterwards.
        late = {key: value for key, value in values.items() if _is_inert(tree, key, value, read)}
        late_groups = [
            group
            for group, option in groups
            if group in ("corruption", "severity")
            and self._is_apart(group, option)
            and not trees.is_read_by(group, read)
            and not any(key.lstrip("+").startswith(f"{group}.") for key in values)
        ]
        early = tuple((key, value) for key, value in groups if key not in late_groups)
        config = self._resolved(early, tuple(trees.omit(values, late).items()))
        config = _with_bases_learner(_with(config | {key: tree[key] for key in late_groups}, late))
        has_twin = config["model"].get("pocket") not in (None, choices.get("model"))
        if config["pocket"] is True and (has_twin or config["data"].get("name") != "pocket"):
            require(
                config["model"].get("pocket"),
                "pocket=true needs a model with a pocket twin: one of the paper's image models.",
            )
            kept = {k: v for k, v in choices.items() if not k.startswith(_NOT_THE_TWINS)}
            usual = tree["hydra"]["runtime"]["choices"]["corruption"]
            twin = {"model": config["model"]["pocket"], "data": "pocket"}
            return self._composed(kept | twin | {"corruption": choices.get("corruption", usual)})
        return Composed(choices, config)

    def _groups(self, choices: Choices, with_launcher: bool = False) -> tuple[tuple[str, str], ...]:
        """The choices that only Hydra can apply."""
        own = ("hydra.", "launcher.") if with_launcher else ("hydra.searchpath",)
        return tuple(
            (key, value)
            for key, value in choices.items()
            if self._options(key) or key.lstrip("+").startswith(own)
            if not trees.is_under(key, ["hydra.sweeper.params"])  # Hydra cannot add to a null
        )

    def _assemble(self, groups: tuple[tuple[str, str], ...]) -> tuple[Config, set[str]]:
        """The unresolved tree, and the words in its interpolations."""
        apart = {group: option for group, option in groups if self._is_apart(group, option)}
        others = tuple((key, value) for key, value in groups if key not in apart)
        anchor = self._anchors.setdefault((others, *apart), dict(groups))
        tree = dict(self._from_hydra(tuple(to_overrides(anchor))))
        for group, option in apart.items():
            tree[group] = self._from_hydra(tuple(to_overrides(anchor | {group: option})))[group]
        if isinstance(tree["method"], dict) and "base" in tree["method"]:
            tree["method"] = tree["method"] | trees.omit(_FROM_BASE, tree["method"])
        return tree, trees.references(trees.omit(tree, ["hydra"]))

    def _ask_hydra(self, words: tuple[str, ...]) -> Any:
        overrides, classes = self._with_lenders(words)
        for key, _, value in (word.lstrip("+").partition("=") for word in overrides):
            for option in value.strip("[]").split(",") if self._options(key) else ():
                if "hydra.searchpath" not in " ".join(overrides):
                    require_choice(key, option.strip("'\" "), self._options(key))
        tree: Any = OmegaConf.to_container(self.loader.compose(overrides))
        with self.importing():
            return tree | {g: own_class.node_of(name, g, tree[g]) for g, name in classes.items()}

    def _resolve(self, groups: Any, values: tuple[tuple[str, str], ...]) -> Config:
        tree = _with(trees.omit(self._assembled(groups)[0], ["hydra"]), dict(values))
        config: Any = OmegaConf.create(tree)
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore

    def _known_keys(self, groups: tuple[tuple[str, str], ...]) -> frozenset[str]:
        return frozenset(trees.dotted_keys(self._assembled(groups)[0]))

    def _fits(self, key: str, keys: frozenset[str]) -> bool:
        bare = key.lstrip("+")
        is_addition = key.startswith("+") and "." in bare and bare.partition(".")[0] in keys
        return (
            bare in keys or is_addition or f"{bare}.".startswith(_OPEN) or bool(self._options(key))
        )


@contextmanager
def explained() -> Iterator[None]:
    """Surrounds all work with Hydra, and turns its complaints into ours."""
    try:
        with own_resolvers():
            yield
    except yaml.YAMLError as error:
        raise InputError(
            f"A config file is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        if isinstance(error, MissingConfigException) and "submitit" in str(error.missing_cfg_file):
            raise InputError(
                "launcher=local and launcher=slurm need the hydra-submitit-launcher package. "
                "Use launcher=serial, or install it: pip install 'hydra-submitit-launcher<1.3'"
            ) from None
        message = first_line(error).rpartition("InputError raised while resolving interpolation: ")
        key = getattr(error, "full_key", None)
        missing = "Missing mandatory value" in message[2]
        remedy = f"Give a value for {key}" + ", or choose a model" * (key == "model._target_")
        raise InputError(f"{remedy if missing else message[2]}.") from error


def _at_one_seed(row: Grid, methods: Sequence[str]) -> list[Grid]:
    """The row in parts, of which those with these methods keep only the first seed."""
    if not (methods and row.keys() >= {"method", "seed"}):
        return [row]
    return [
        row | {"method": list(names), "seed": row["seed"][:1] if is_once else row["seed"]}
        for is_once, names in groupby(row["method"], methods.__contains__)
    ]


def _other_than(config: Config, key: str) -> str:
    value = trees.at(config, key.split("."))
    return str(2 * value + 1 if type(value) in (int, float) and 0 <= value < 1e9 else not value)


def _is_apart(group: str, option: str) -> bool:
    names = (name.strip("'\" ") for name in option.strip("[]").split(","))
    return group in _APART and all((ROOT / f"conf/{group}/{n}.yaml").is_file() for n in names)


def _is_inert(tree: Config, key: str, value: str, read: set[str]) -> bool:
    bare = key.lstrip("+")
    parent = tree.get(bare.partition(".")[0])
    # A key that is set late must not be missing until then, nor the dict that it is merged into.
    is_given = "???" not in repr(parent) and not value.startswith("{")
    is_direct = trees.followed(tree, bare) == bare
    is_plain = not trees.references(value_of(value))
    return is_given and is_direct and is_plain and not trees.is_read_by(bare, read)


def _with(tree: Config, values: Choices) -> Config:
    for key, value in values.items():
        tree = trees.assigned(tree, trees.followed(tree, key.lstrip("+")), value_of(value))
    return tree


def _with_bases_learner(config: Config) -> Config:
    """A method that wraps another keeps those settings of its learner that it does not change."""
    method = config["method"]
    require(isinstance(method, dict), "Choose a method by its name, as in method=tent.")
    own, bases = method.get("learner"), trees.at(method, ["base", "learner"])
    if isinstance(own, dict) and isinstance(bases, dict):
        return config | {"method": method | {"learner": bases | own}}
    return config
