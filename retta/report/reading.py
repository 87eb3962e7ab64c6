"""Finding records, and sorting out which may be compared and which may be averaged."""

import json
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from retta.errors import require
from retta.hashing import digest, without_nulls
from retta.records import RESULT, Record, read_record
from retta.report.naming import by_label, describe, protocol_of, rank


@dataclass
class Group:
    """Records of one protocol, by the label of their method. Within a label only seeds differ."""

    protocol: dict[str, Any]
    rows: dict[str, list[Record]]
    caption: str = ""

    @property
    def records(self) -> list[Record]:
        return [record for row in self.rows.values() for record in row]

    def common(self) -> "Group":
        """Only the corruptions and seeds that all of its methods have."""
        cell = itemgetter("corruption", "seed")
        shared = set.intersection(*(set(map(cell, row)) for row in self.rows.values()))
        rows = {label: [r for r in row if cell(r) in shared] for label, row in self.rows.items()}
        return replace(self, rows=rows)


def find_records(folder: Path) -> list[Record]:
    """Each record gains its `folder`."""
    require(folder.is_dir(), f"There is no folder {folder}. Give a run's output folder.")
    found = []
    for path in sorted(folder.rglob(RESULT)):
        if record := read_record(path):
            found.append(record | {"folder": path.parent})
        else:
            warnings.warn(f"{path} is not a whole record, so it is left out.", stacklevel=2)
    require(found, f"There are no records under {folder}. `retta status` shows unfinished runs.")
    return found


def grouped(records: Sequence[Record]) -> tuple[str, list[Group]]:
    """What all the records' protocols share, in words, and one group for each protocol."""
    records = sorted(_without_repeats(records), key=rank)
    by_protocol = defaultdict(list)
    for record, protocol in zip(records, _protocols(records), strict=True):
        by_protocol[json.dumps(protocol)].append(record)
    groups = [Group(json.loads(key), by_label(by_protocol[key])) for key in sorted(by_protocol)]
    shared, captions = describe([group.protocol for group in groups])
    for group, caption in zip(groups, captions, strict=True):
        group.caption = caption
    return shared, groups


def _without_repeats(records: Sequence[Record]) -> list[Record]:
    """A copy of a cell in another folder is not another seed."""
    firsts: dict[str, Record] = {}
    for record in records:
        settings = without_nulls(record["settings"]) | {"samples": record["stream_length"]}
        first = firsts.setdefault(digest([settings, record["hashes"]["inputs"]]), record)
        if first is not record:
            warnings.warn(
                f"{record.get('folder')} repeats {first.get('folder')}, so it is left out.",
                stacklevel=2,
            )
    return list(firsts.values())


def _protocols(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Each corruption has files of its own, so their hash enters a protocol only in a conflict."""
    protocols = [protocol_of(record) for record in records]
    keys = [(digest(p), record["corruption"]) for p, record in zip(protocols, records, strict=True)]
    files = defaultdict(set)
    for key, record in zip(keys, records, strict=True):
        files[key].add(record["hashes"]["inputs"])
    return [
        protocol | {"files": record["hashes"]["inputs"][:8]} if len(files[key]) > 1 else protocol
        for key, protocol, record in zip(keys, protocols, records, strict=True)
    ]
