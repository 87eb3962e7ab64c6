"""From an experiment to its episodes, each in the folder that holds its work or will."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from retta import records
from retta.data.domain import CLEAN, Domain
from retta.runs import checkpoints
from retta.runs.cells import Cell, Episode, LegCells, settings_digest
from retta.runs.experiment import Experiment
from retta.runs.resources import Resources
from retta.streams.scenario import Visited
from retta.system.hashing import digest, without_nulls


class Planner:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.passed_over: list[Path] = []  # folders of equal settings, but other data or code
        self._subfolders = cache(_by_prefix)
        self._namesakes = cache(self._by_first_cell)

    def plan(self, experiment: Experiment) -> list[Episode]:
        return [self._placed(*each) for each in self._episodes(experiment)]

    def _placed(self, usual: Path, episode_in: Callable[[Path], Episode]) -> Episode:
        """The usual folder is named from the settings alone, their title included.

        So work under another title lies elsewhere, and work on other data needs a second name.
        """
        episode = episode_in(usual)
        if is_ours := episode.owns_folder():
            return episode
        prefix = usual.name.rpartition("-")[0]
        if namesakes := self._namesakes(usual.parent, prefix):
            others = map(episode_in, namesakes.get(settings_digest(episode.cells[0].settings), ()))
            if begun := next((other for other in others if other.owns_folder()), None):
                return begun
        if is_ours is None:
            return episode
        self.passed_over.append(usual)
        return episode_in(usual.with_name(f"{prefix}-{episode.identity[:10]}"))

    def _by_first_cell(self, parent: Path, prefix: str) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for folder in self._subfolders(parent).get(prefix, ()):
            first = next(folder.glob("00-*"), folder) / records.RESULT
            if record := records.read_record(first):
                found[settings_digest(record["settings"])].append(folder)
            elif key := checkpoints.stamp_in(folder).get("first_cell"):
                found[key].append(folder)
        return found

    def _episodes(self, experiment: Experiment) -> Iterator[tuple[Path, Callable[[Path], Episode]]]:
        resources = self.resources
        classifier, source = resources.classifier(experiment), resources.source(experiment)
        loaded = {"weights": classifier.weights_hash, "input": classifier.input_settings()}
        loaded |= classifier.output_settings()
        code, open_domain = resources.own_code(experiment), resources.opener(experiment)
        method = _file_name(experiment.settings["method"]["name"])
        parent = experiment.output / method
        needed = [records.TRACE, *[records.PREDICTIONS] * experiment.save_predictions]
        needed += [records.WEIGHTS] * experiment.save_weights
        ledger = resources.ledger(experiment.ledger) if experiment.ledger else None

        def episode(legs: Sequence[Visited]) -> tuple[Path, Callable[[Path], Episode]]:
            visits = [visit for _, visits in legs for visit in visits]
            settings = experiment.cell_settings(loaded, visits)
            opened = [open_domain(visit.domain) for visit in visits]
            flags = any(each.generated for each in opened), any(each.partial for each in opened)
            revision = max(each.revision or 0 for each in opened)  # one domain shapes the next
            name = _file_name(visits[0].title) if len(visits) == 1 else "stream"
            peak = max(each["severity"] or 0 for each in settings)
            title = f"{name}{f'-{peak}' * bool(peak)}-seed{experiment.seed}"

            def cell(folder: Path, i: int) -> Cell:
                files = opened[i].fingerprint
                hashes: dict[str, object]
                hashes = {"files": files, "contents": opened[i].contents, "source": code}
                if source:
                    hashes["files"] = digest([files, source.fingerprint])
                    hashes["clean_contents"] = source.contents
                if revision:  # also in "files", the one digest that every record has
                    hashes |= {"generator": revision, "files": digest([hashes["files"], revision])}
                if experiment.probe:
                    hashes["probed"] = resources.opener(experiment, False)(Domain(CLEAN)).contents
                if len(visits) > 1:
                    folder = folder / f"{i:02d}-{_file_name(visits[i].domain.name)}"
                return Cell(
                    folder,
                    visits[i],
                    settings[i],
                    hashes,
                    needed,
                    *flags,
                    ledger,
                    experiment.held_out,
                )

            def episode_in(folder: Path) -> Episode:
                cells = (cell(folder, i) for i in range(len(visits)))
                parts = [LegCells(leg, [next(cells) for _ in own]) for leg, own in legs]
                return Episode(folder, " ".join([method, title, *experiment.swept]), parts)

            return parent / f"{title}-{digest(list(map(without_nulls, settings)))[:10]}", episode_in

        return map(episode, experiment.scenario.episodes(experiment.domains))


def _by_prefix(parent: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for folder in sorted(parent.glob("*-seed*-*")):
        found[folder.name.rpartition("-")[0]].append(folder)
    return found


def _file_name(name: object) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", str(name))[:100]
