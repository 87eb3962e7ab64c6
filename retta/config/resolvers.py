"""The rules by which conf/ combines the numbers that the model, scenario and method each own."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hydra.core.singleton import Singleton
from omegaconf import OmegaConf

from retta.errors import require_count


def linear_rate(rate: float, batch_size: int, reference: int) -> float:
    require_count("batch_size", batch_size)
    return rate * batch_size / reference


def capped_rate(rate: float, batch_size: int, reference: int) -> float:
    """Scale the rate with the batch size up to `reference`, and keep it from there."""
    return min(rate, linear_rate(rate, batch_size, reference))


def doubled_at_batch_1(rate: float, batch_size: int) -> float:
    return 2 * rate if batch_size == 1 else rate


def choose(condition: bool, if_true: object, if_false: object) -> object:
    return if_true if condition else if_false


def lookup(key: object, table: Mapping[object, object], default: object) -> object:
    return table.get(key, default)


def by_classes(classes: int, for_ten: float, for_more: float) -> float:
    return for_ten if classes <= 10 else for_more


def in_max_entropies(entropy: float, classes: int) -> float:
    return entropy / math.log(classes)


def in_data_root(*names: str) -> str | None:
    """Return the first of these that exists in $RETTA_DATA."""
    root = os.environ.get("RETTA_DATA")
    paths = (Path(root).expanduser() / name for name in names) if root else ()
    return next((str(path) for path in paths if path.exists()), None)


_RESOLVERS = (
    *(linear_rate, capped_rate, doubled_at_batch_1),
    *(choose, lookup, by_classes, in_max_entropies, in_data_root),
)


@contextmanager
def registered() -> Iterator[None]:
    """Let OmegaConf use the rules within the block.

    It has one table of resolvers for the process. If a caller's has one of these names, Hydra's
    saved state brings that back; saving is too slow to do always.
    """
    is_taken = any(OmegaConf.has_resolver(resolver.__name__) for resolver in _RESOLVERS)
    callers_state = Singleton.get_state() if is_taken else None
    for resolver in _RESOLVERS:
        OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)
    try:
        yield
    finally:
        for resolver in _RESOLVERS:
            OmegaConf.clear_resolver(resolver.__name__)
        if callers_state:
            Singleton.set_state(callers_state)
