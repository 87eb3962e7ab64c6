"""The columns of a table: which domains there are, in what order, and which are averaged."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import pandas as pd

from retta.data.domain import ALL_CORRUPTIONS, CLEAN, FAMILIES, TEST_CORRUPTIONS
from retta.records import Record
from retta.report.layout import Column

_SHORT = "Gauss. Shot Impul. Defoc. Glass Motion Zoom Snow Frost Fog Brit. Contr. Elast. Pixel JPEG"
_LISTED = (CLEAN, *ALL_CORRUPTIONS)
HEADS = dict(zip(_LISTED, f"Clean {_SHORT} Speck. G.blur Spatt. Satur.".split(), strict=True))
_FAMILY = {name: family for family, members in FAMILIES.items() for name in members}
_HELD_OUT = "Held out"
_OTHER_KEYS = {"protocol", "method", "average", "held_out_average", "seeds", "flags", "notes"}


@dataclass(frozen=True, order=True)
class Place:
    """One visit to a domain. A natural domain may share its name with a corruption."""

    name: str
    is_natural: bool = False
    visit: int = 1
    is_selected_on: bool = field(default=False, compare=False)  # a natural domain, by `retta tune`

    def at_visit(self, visit: int) -> "Place":
        return replace(self, visit=visit)

    @property
    def is_held_out(self) -> bool:
        """Settings are tuned on these, so they never join an average of the others."""
        return self.is_selected_on if self.is_natural else _FAMILY.get(self.name) == _HELD_OUT


_shared_place = cache(Place)  # one object equals itself without a comparison of its fields
BENCHMARK = [_shared_place(name, False, 1) for name in TEST_CORRUPTIONS]


def places_of(records: Sequence[Record]) -> list[Place]:
    """A natural domain on which any settings were chosen is held out for every row."""
    held = {(r["settings"]["data"]["name"], name) for r in records for name in r["held_out"]}
    return [
        replace(place, is_selected_on=True)
        if held and (record["settings"]["data"]["name"], place.name) in held
        else place
        for record, place in zip(records, map(_place_of, records), strict=True)
    ]


def _place_of(record: Record) -> Place:
    """A clean pass stands under the domain that it follows."""
    if after := record["after"]:
        return _shared_place(after, not (record["severity"] and after in _FAMILY), record["visit"])
    return _shared_place(record["domain"], record["corruption"] is None, record["visit"])


def position(place: Place, stream: Sequence[str]) -> tuple[int, int, int, str, str]:
    """Visit by visit: as in the stream, else as in the papers, else by the alphabet."""
    in_stream = stream.index(place.name) if place.name in stream else len(stream)
    is_listed = place.name in _LISTED and not place.is_natural
    in_papers = _LISTED.index(place.name) if is_listed else len(_LISTED)
    return place.visit, in_stream, in_papers, place.name.casefold(), place.name


def stream_order(records: Iterable[Record]) -> list[str]:
    """The domains of their streams, as they first come."""
    streams = (record["settings"].get("stream") or () for record in records)
    return list(dict.fromkeys(name for names in streams for name in names))


def places_by_protocol(sheet: pd.DataFrame, asked: Iterable[str] = ()) -> dict[str, list[Place]]:
    """What each protocol should have: its suite's domains, and its own later visits."""
    by_protocol = {}
    asked = set(asked) - {place.name for place in sheet["place"].unique()}
    has_corruptions = (sheet["suite"] == "").any()
    wanted = {
        Place(name, name != CLEAN and not (has_corruptions and name in HEADS)) for name in asked
    }
    for suite, cells in sheet.groupby("suite"):
        firsts = {place.at_visit(1) for place in cells["place"].unique()}
        firsts |= {place for place in wanted if place.is_natural == bool(suite)}
        # Corruptions keep the papers' order in any stream.
        stream = stream_order(cells["record"]) if suite else []
        for protocol, own in cells.groupby("protocol")["place"]:
            by_protocol[protocol] = sorted(
                {*firsts, *own.unique()}, key=partial(position, stream=stream)
            )
    return by_protocol


def averaged_among(places: Collection[Place]) -> list[Place]:
    """All but the clean set and the held-out corruptions, or these if there is nothing else."""
    shifted = [place for place in places if place.name != CLEAN]
    return [place for place in shifted if not place.is_held_out] or shifted


def columns_of(places: Collection[Place]) -> Mapping[Place, Column]:
    taken = _OTHER_KEYS | {place.name for place in places if not place.is_natural}

    def column(place: Place) -> Column:
        visit = f" ({place.visit})" * (place.visit > 1)
        if place.is_natural:
            name = place.name + " (domain)" * (place.name in taken) + visit
            return Column(name, name, _HELD_OUT * place.is_held_out)
        head = HEADS.get(place.name, place.name)
        return Column(place.name + visit, head + visit, _FAMILY.get(place.name, ""))

    return {place: column(place) for place in places}


def noun(sheet: pd.DataFrame) -> str:
    """What the notes call a domain."""
    return "domain" if (sheet["suite"] != "").any() else "corruption"
