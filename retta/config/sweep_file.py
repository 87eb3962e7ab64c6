"""A sweep's file: its rows, and the values that all of them share."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from omegaconf import DictConfig, OmegaConf

from retta.config import nodes
from retta.config.overrides import Grid
from retta.errors import require

OF_THE_FILE = ("hydra", "rows", "one_seed")  # keys that belong to none of its jobs


class SweepFile(NamedTuple):
    rows: Sequence[Grid]  # each with the axes that all rows share
    one_seed: Sequence[str] = ()  # the methods that take only the first of the file's seeds

    def rows_with(self, typed: Grid) -> list[Grid]:
        """Return the rows, in which a typed value replaces the file's."""
        methods = () if "seed" in typed else self.one_seed
        return [part for row in self.rows for part in _at_one_seed(row | typed, methods)]


def read_sweep_file(
    name: str, tree: DictConfig, grid: Callable[[Iterable[str]], Grid]
) -> SweepFile:
    require("rows" in tree, f"{name}.yaml must start with `defaults: [config, _self_]`.")
    with nodes.resolving():
        shared = [f"{key}={value}" for key, value in (tree.hydra.sweeper.params or {}).items()]
        lines, one_seed = tree.rows or [""], tree.get("one_seed") or []
        require(
            not isinstance(lines, str) and all(isinstance(line, str) for line in lines),
            f"rows in {name}.yaml must be a list of lines, such as [method=tent lr=0.01].",
        )
        require(
            one_seed == [] or OmegaConf.is_list(one_seed),
            f"one_seed in {name}.yaml must be a list of methods, such as [memo].",
        )
        lines, one_seed = list(lines), list(one_seed)
    common = grid(shared)
    return SweepFile([common | grid(line.split()) for line in lines], one_seed)


def _at_one_seed(row: Grid, methods: Sequence[str]) -> list[Grid]:
    """Split the row, so that these methods keep only the first seed."""
    if not (methods and row.keys() >= {"method", "seed"}):
        return [row]
    return [
        row | {"method": list(names), "seed": row["seed"][:1] if is_once else row["seed"]}
        for is_once, names in groupby(row["method"], methods.__contains__)
    ]
