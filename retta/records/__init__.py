"""The files that runs write and reports read. Nothing here needs torch."""

# Names that their users have yet to import from their own modules.
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retta.records import folders, upgrade
from retta.records.folders import LOGITS, PREDICTIONS, RESULT, TRACE, WEIGHTS
from retta.records.record import CLEAN_ACCURACY, FEW_UPDATES, percent_updated, share_updated

Record = Any
__all__ = ["CLEAN_ACCURACY", "FEW_UPDATES", "LOGITS", "PREDICTIONS", "RESULT", "TRACE", "WEIGHTS"]
__all__ += ["percent_updated", "share_updated"]


def uses_rate(method: Mapping[str, Any]) -> bool:
    return upgrade.traits_of(method, False).uses_lr


def read_record(path: Path) -> Any:
    return folders.read_record(path.parent)


def is_stalled(record: Any) -> bool:
    return bool(record.is_stalled)
