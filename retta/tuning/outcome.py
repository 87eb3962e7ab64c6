"""What the searches found: as a table, as warnings and as the file of tuned settings."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from retta.config.overrides import Choices, quoted, to_overrides
from retta.config.trees import omit
from retta.config.tuned import Entry, read_tuned, write_tuned
from retta.errors import InputError, require, some_of
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.naming import differing
from retta.tuning.search import Search
from retta.tuning.studies import Study

Searches = Sequence[tuple[Study, Search]]


def title_of(study: Study, searches: Searches) -> str:
    """Its method, and the words that tell it from the others."""
    keys = {"method", *differing([other.handed_on for other, _ in searches])}
    return _words({key: own for key, own in study.handed_on.items() if key in keys})


def plan_of(searches: Searches, budget: int) -> str:
    lines = [f"Each method may try {budget} candidates, on {some_of(_domains(searches))}."]
    for study, search in searches:
        ranges = "; ".join(f"{key}: {own}" for key, own in study.space.items())
        how = f"all {search.budget}" if search.is_grid else f"{search.budget} by Optuna"
        what = f"{how} from {ranges}" if ranges else "nothing to search"
        lines.append(f"  {title_of(study, searches)}: {what}")
    return "\n".join(lines)


def table_of(searches: Searches) -> Table:
    sections = []
    for study, search in searches:
        best = search.best()[0]
        by_score = sorted(search.scores, key=lambda pair: (-pair[1], pair[0] is not best))
        rows = [
            Row(_words(own) or "as it is", [Cell(score, style=".2f")], " (chosen)" * (own is best))
            for own, score in by_score
        ]
        sections.append(Section(title_of(study, searches) + " (oracle)" * study.is_oracle, rows))
    title = f"Mean top-1 accuracy (%) on {some_of(_domains(searches), 4)}"
    return Table(title, [Column("accuracy", "Top-1")], sections)


def warn_of_doubts(searches: Searches) -> None:
    for study, search in searches:
        title, (best, score) = title_of(study, searches), search.best()
        if len(search.scores) > 1 and all(own == score for _, own in search.scores):
            warnings.warn(
                f"Every candidate of {title} scored {score:.2f}%, so the choice means nothing. "
                "Check that the method updates, and raise samples.",
                stacklevel=2,
            )
            continue
        for key, end in search.edges(best).items():
            warnings.warn(
                f"The best {key} of {title}, {best[key]}, lies at the {end} edge of its range "
                f"({study.space[key]}). A better one may lie beyond, so widen the range.",
                stacklevel=2,
            )


def require_writable(path: Path) -> None:
    """Only an earlier search's file is replaced."""
    nearest = next(own for own in path.absolute().parents if own.exists())
    require(nearest.is_dir(), f"{nearest} is a file, so {path} cannot be written. Name another.")
    try:
        if path.exists():
            read_tuned(path)
    except InputError:
        raise InputError(f"{path} holds something else. Name another file as tuned=FILE.") from None


def save(searches: Searches, path: Path, command: str) -> None:
    entries = []
    for study, search in searches:
        best, score = search.best()
        natural = [quoted(domain.name) for domain in study.domains if domain.is_natural]
        marks = {"oracle": "true"} if study.is_oracle else {}
        if natural and study.space and not study.is_oracle:
            marks["held_out"] = f"[{','.join(natural)}]"
        facts: dict[str, object] = {"accuracy": round(score, 2), "trials": len(search.scores)}
        facts |= {"at_edge": list(edges)} if (edges := search.edges(best)) else {}
        entries.append(
            (Entry(omit(study.handed_on, marks), {**best, **marks}, study.defaults), facts)
        )
    write_tuned(path, {"command": command, "selected_on": _domains(searches)}, entries)


def _domains(searches: Searches) -> list[str]:
    return list(dict.fromkeys(domain.name for study, _ in searches for domain in study.domains))


def _words(choices: Choices) -> str:
    return " ".join(to_overrides(choices))
