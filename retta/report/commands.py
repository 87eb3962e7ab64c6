"""How each row was run: its command and its settings."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from retta.records import Record
from retta.report.frame import by_command_line_key
from retta.report.protocols import describe
from retta.report.sheet import OF_ONE_CELL, ROW

_OF_NO_RESULT = ("seed", "output", "ledger", "tuned", "launcher", "hydra", "logger")


class Provenance(NamedTuple):
    label: str
    protocol: str
    commands: list[str]
    settings: dict[str, str]


def provenances(sheet: pd.DataFrame) -> Iterator[Provenance]:
    _, captions = describe(sheet["protocol"].unique())
    for (protocol, label), own in sheet.groupby(ROW, sort=False)["record"]:
        records = own.tolist()
        shared = {k: v for k, v in records[0]["settings"].items() if k not in OF_ONE_CELL}
        settings = {key: str(v) for key, v in by_command_line_key(shared).items() if v is not None}
        yield Provenance(
            label, captions[protocol], _commands(records), dict(sorted(settings.items()))
        )


def _commands(records: Sequence[Record]) -> list[str]:
    """One for each set of words, with all of its seeds."""
    seeds = defaultdict[tuple[tuple[str, ...], str], set[int]](set)
    for record in records:
        origin = record["origin"]
        folder = ["--config-dir", origin["config_dir"]] if origin.get("config_dir") else []
        given = {w.partition("=")[0]: w for w in (*origin.get("words", ()), *record["overrides"])}
        words = [word for word in given.values() if _key(word) not in _OF_NO_RESULT]
        remark = "  # and objects given from Python" * bool(origin.get("has_objects"))
        remark += (
            f"  # a row of the sweep {shlex.quote(own)}" if (own := origin.get("sweep")) else ""
        )
        seeds[(*folder, *words), remark].add(record["seed"])
    return [
        shlex.join(["retta", *words, f"seed={','.join(map(str, sorted(own)))}"]) + remark
        for (words, remark), own in seeds.items()
    ]


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0].partition(".")[0]
