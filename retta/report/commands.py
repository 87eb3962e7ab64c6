"""How each row was run: its command and its settings."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from retta.report.labels import ROW
from retta.report.naming import SETTING, plain, rows_of
from retta.report.protocols import caption, describe

# Hydra reads such a word as the same text without its quotes.
_NEEDLESS_QUOTES = re.compile(r"(?<=[=\[,])'(?!(?i:true|false|null|inf|nan)')([A-Za-z_/][\w./-]*)'")


class Provenance(NamedTuple):
    label: str
    protocol: str
    commands: list[str]
    settings: dict[str, str]


def provenances(frame: pd.DataFrame) -> Iterator[Provenance]:
    conditions, phrases = describe(frame)
    seeds: dict[tuple[int, str], dict[tuple[str, str], set[int]]]
    seeds = defaultdict(lambda: defaultdict(set))
    columns = [*ROW, "seed", "words", "config_dir", "has_objects", "sweep"]
    for cell in frame.drop_duplicates(columns)[columns].itertuples():
        by_key = {word.partition("=")[0].lstrip("+"): word for word in cell.words}
        words = [w for key, w in by_key.items() if key != "seed"]
        folder = ["--config-dir", shlex.quote(cell.config_dir)] if cell.config_dir else []
        remark = "  # and objects given from Python" if cell.has_objects else ""
        if cell.sweep:
            remark += f"  # a row of the sweep {cell.sweep!r}"
        command = " ".join(["retta", *folder, *map(_as_typed, words)])
        seeds[cell.protocol, cell.label][command, remark].add(cell.seed)
    for row in rows_of(frame.drop_duplicates(ROW)).values():
        commands = [
            f"{command} seed={','.join(map(str, sorted(some)))}{remark}"
            for (command, remark), some in seeds[row["protocol"], row["label"]].items()
        ]
        settings = {
            key.removeprefix(SETTING): value if isinstance(value, str) else plain(value)
            for key, value in sorted(row.items())
            if key.startswith(SETTING) and value is not None
        }
        protocol = caption(phrases[row["protocol"]]) or conditions
        yield Provenance(row["label"], protocol, commands, settings)


def _as_typed(word: str) -> str:
    """Return a word with the fewest quotes that a shell needs."""
    word = re.sub(r"^(domain|corruption)=\[([^,\[\]]+)\]$", r"\1=\2", word)
    word = _NEEDLESS_QUOTES.sub(r"\1", word)
    if "'" in word and not set(word) & set('"$`\\!'):
        return f'"{word}"'
    return shlex.quote(word)
