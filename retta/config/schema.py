"""Each key of conf/config.yaml: what it may hold, and whether it decides a result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from retta.config.trees import Config
from retta.errors import require, require_choice, require_count, require_range

Check = Callable[[str, Any], object]  # of a key's name and its value

# The keys of a method's file that only the runner reads, and that are no setting of a cell.
ABOUT_A_METHOD = ("default_lr", "table_rank", "table_note", "quick_settings")
# All of a method's keys but these are the arguments of its `_target_`.
OF_THE_RUNNER = ("name", "title", "learner", "base", "fisher_samples", *ABOUT_A_METHOD)
# Any method that descends has these under `learner`, whether its file lists them or not.
OF_THE_LEARNER = ("adapt", "frozen", "optimizer", "steps", "episodic")


class Key(NamedTuple):
    check: Check | None  # None where the part that reads it checks it
    decides_result: bool


def decides_result(key: str) -> bool:
    """Return whether a dotted key says what a job works out, and not just where or how often."""
    group = key.lstrip("+").replace("/", ".").partition(".")[0]
    return group not in KEYS or KEYS[group].decides_result


def check_values(config: Config) -> None:
    for name, key in KEYS.items():
        if key.check and name in config:
            key.check(name, config[name])


def _switch(name: str, value: object) -> None:
    require(isinstance(value, bool), f"{name} must be true or false, not {value!r}.")


def _switch_or_count(meaning: str, name: str, value: object) -> None:
    require(
        value is None or (isinstance(value, int) and value >= 0),
        f"{name} must be true, false or {meaning}, not {value!r}.",
    )


def _count_or_null(low: int, name: str, value: object) -> None:
    if value is not None:
        require_count(name, value, low)


def _path(name: str, value: object) -> None:
    require(
        value is not None and not isinstance(value, list | dict),
        f"{name} must be one path, not {value!r}.",
    )


def _named_node(group: str, node: object) -> None:
    require(isinstance(node, dict) and "name" in node, f"The {group}'s YAML file needs a `name`.")


def _metrics(name: str, node: object) -> None:
    require(
        isinstance(node or {}, dict),
        "Give each metric a name and a class, as in metrics.brier=my_module.Brier.",
    )


KEYS = {
    "method": Key(_named_node, True),
    "base": Key(None, True),
    "model": Key(None, True),
    "data": Key(_named_node, True),
    "scenario": Key(None, True),
    "corruption": Key(None, True),
    "severity": Key(partial(require_choice, known=range(1, 6)), True),
    "domain": Key(None, True),
    "seed": Key(partial(require_count, low=0), True),
    "samples": Key(partial(_count_or_null, 1), True),
    "batch_size": Key(require_count, True),
    "lr": Key(partial(require_range, low=0, high=1e6), True),
    "precision": Key(None, True),
    "fuse": Key(None, True),
    "deterministic": Key(_switch, True),
    "skip_damaged": Key(_switch, True),
    "pocket": Key(_switch, True),
    "probe": Key(partial(_switch_or_count, "a number of inputs"), True),
    "cosines": Key(partial(_switch_or_count, "the number of steps between two"), True),
    "metrics": Key(_metrics, True),
    "oracle": Key(_switch, True),
    "held_out": Key(None, True),
    # A job's choices hold the settings that it takes from a tuned file.
    "tuned": Key(None, False),
    "transfer": Key(_switch, False),
    "output": Key(_path, False),
    "ledger": Key(None, False),
    "rerun": Key(_switch, False),
    "device": Key(None, False),
    "workers": Key(partial(_count_or_null, 0), False),
    "checkpoint_seconds": Key(partial(require_range, low=0), False),
    "save_predictions": Key(_switch, False),
    "save_weights": Key(_switch, False),
    "save_logits": Key(_switch, False),
    "save_features": Key(_switch, False),
    "dry_run": Key(_switch, False),
    "estimate": Key(_switch, False),
    "launcher": Key(None, False),
    "logger": Key(None, False),
    "rows": Key(None, False),
    "hydra": Key(None, False),
}
