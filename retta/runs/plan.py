"""From an experiment to its episodes, each in the folder that holds its work or will."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from retta.data.domain import CLEAN, Domain
from retta.data.samples import Samples
from retta.records.folders import PREDICTIONS, TRACE, WEIGHTS, read_record
from retta.records.key import MEASURING, Settings, measure_digest, without_measuring
from retta.records.predictions import FEATURES, LOGITS, Inputs
from retta.records.record import Record
from retta.runs import checkpoints
from retta.runs.cells import Cell, Episode, LegCells, Request
from retta.runs.code.by_value import names_in
from retta.runs.code.digest import Code, CodeReader
from retta.runs.experiment import Experiment
from retta.runs.resources import Resources
from retta.streams.scenario import Visit, Visited
from retta.system.files import is_file
from retta.system.hashing import digest, without_nulls


class Planner:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.passed_over: list[Path] = []  # folders of equal settings, but other data or code
        self._subfolders = cache(_by_prefix)
        self._namesakes = cache(self._by_first_cell)

    def read_code(self, experiments: Sequence[Experiment]) -> None:
        """Take the digests before any check runs the code, which may change its own values."""
        for experiment in experiments:
            self.resources.code.code_of([*experiment.parts.values(), *experiment.metrics.values()])

    def plan(self, experiment: Experiment) -> list[Episode]:
        maker = _EpisodeMaker(experiment, self.resources)
        schedule = experiment.scenario.episodes(experiment.domains)
        episodes = [self._placed(maker.episode(legs)) for legs in schedule]
        if maker.ledger and not all(episode.cells[0].in_ledger for episode in episodes):
            maker.ledger.require_writable()
        return episodes

    def _placed(self, episode: Episode) -> Episode:
        """Find an episode's folder, starting from the usual one, which its settings name.

        Reuse one that differs only in its title or its measures, and take a new name if the usual
        one holds other data or code.
        """
        if is_ours := episode.owns_folder():
            return episode
        usual = episode.folder
        prefix = usual.name.rpartition("-")[0]
        for folder in self._namesakes(usual.parent, prefix).get(episode.cells[0].key.settings, ()):
            if (begun := episode.moved_to(folder)).owns_folder():
                return begun
        if is_ours is None:
            return episode
        self.passed_over.append(usual)
        return episode.moved_to(usual.with_name(f"{prefix}-{episode.identity[:10]}"))

    def _by_first_cell(self, parent: Path, prefix: str) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for folder in self._subfolders(parent).get(prefix, ()):
            if record := read_record(next(folder.glob("00-*"), folder)):
                found[record.key.settings].append(folder)
            elif settings := checkpoints.stamp_in(folder).get("first_cell"):
                found[settings].append(folder)
        return found


class _EpisodeMaker:
    """Holds what the episodes of one experiment share."""

    def __init__(self, experiment: Experiment, resources: Resources) -> None:
        self.experiment = experiment
        resources.data(experiment.data)  # it is made before the code is read, in every process
        code = _code_of(experiment, resources.code)
        self.ledger = resources.ledger(experiment.ledger) if experiment.ledger else None
        classifier = resources.classifier(experiment)
        self._loaded = {"weights": classifier.weights_hash, "input": classifier.input_settings()}
        self._loaded |= classifier.output_settings()
        self._open = resources.opener(experiment)
        self._source = resources.source(experiment)
        self._takes_class_names = experiment.method.takes("class_names")
        self._traits = experiment.traits._replace(uses_source=bool(self._source))
        self._digests = {
            part: of_part.digest
            for part, of_part in code.items()
            if of_part and not part.startswith("metrics.")
        }
        self._method_code = resources.code.method_digests(code["method"])
        clean = resources.opener(experiment, False)(Domain(CLEAN)) if experiment.probe else None
        self._request = _request(experiment, code, clean.contents if clean else None)

    def episode(self, legs: Sequence[Visited]) -> Episode:
        """Return the episode in its usual folder."""
        experiment = self.experiment
        visits = [visit for _, of_leg in legs for visit in of_leg]
        settings = experiment.cell_settings(self._loaded, visits)
        foreseen = self._foreseen(legs, visits, settings)
        keys = [record.key for record in foreseen]
        entered = self.ledger.find(keys) if self.ledger else []
        is_entered = entered and all(map(self._request.allows, entered))

        method = _file_name(experiment.settings["method"]["name"])
        name = _file_name(visits[0].title) if len(visits) == 1 else "stream"
        peak = max(record.severity or 0 for record in foreseen)
        title = f"{name}-{peak}-seed{experiment.seed}" if peak else f"{name}-seed{experiment.seed}"
        short_digest = digest(list(map(without_nulls, settings)))[:10]
        folder = experiment.output / method / f"{title}-{short_digest}"

        def cell(i: int) -> Cell:
            inner = f"{i:02d}-{_file_name(visits[i].domain.name)}" if len(visits) > 1 else ""
            samples = self._open(visits[i].domain)
            inputs = Inputs(samples.names, samples.class_names, samples.columns)
            in_ledger = entered[i] if is_entered else None
            return Cell(
                folder / inner, visits[i], keys[i], foreseen[i], inputs, self._request, in_ledger
            )

        cells = map(cell, range(len(visits)))
        parts = [LegCells(leg, [next(cells) for _ in of_leg]) for leg, of_leg in legs]
        return Episode(folder, " ".join([method, title, *experiment.swept]), parts)

    def _foreseen(
        self, legs: Sequence[Visited], visits: Sequence[Visit], settings: Sequence[Settings]
    ) -> list[Record]:
        """Return what is known of each cell's record before it runs."""
        experiment = self.experiment
        opened = [self._open(visit.domain) for visit in visits]
        history = {"history": _history(legs, settings, opened)} if len(visits) > 1 else {}
        revision = max(samples.revision or 0 for samples in opened)  # one domain shapes the next
        generated = any(samples.generated for samples in opened)
        partial = any(samples.partial for samples in opened)
        return [
            Record(
                method=of_cell["method"]["name"],
                domain=visit.domain.name,
                visit=visit.number,
                **{key: of_cell[key] for key in ("corruption", "severity", "after", "seed")},
                settings=without_measuring(of_cell),
                hashes=self._hashes(samples, revision) | history,
                traits=self._traits,
                generated=generated,
                partial=partial,
                held_out=list(experiment.held_out),
                default_lr=experiment.default_lr,
                overrides=list(experiment.overrides),
                origin=experiment.origin,
                method_code=self._method_code,
            )
            for visit, of_cell, samples in zip(visits, settings, opened, strict=True)
        ]

    def _hashes(self, samples: Samples, revision: int) -> dict[str, Any]:
        hashes: dict[str, Any] = {
            "weights": self._loaded["weights"],
            "inputs": samples.fingerprint,
            "files": samples.fingerprint,
            "contents": samples.contents,
            "source": self._digests,
        }
        if self._source:
            hashes["files"] = digest([hashes["files"], self._source.fingerprint])
            hashes["clean_contents"] = self._source.contents
        if self._takes_class_names:
            hashes["class_names"] = digest(list(samples.class_names))[:16]
        if revision:  # also in "files", the one digest that every record has
            hashes |= {"generator": revision, "files": digest([hashes["files"], revision])}
        return hashes


def _history(
    legs: Sequence[Visited], settings: Sequence[Settings], opened: Sequence[Samples]
) -> str:
    """Return a digest of an episode's visits in their order, with the data of each."""
    shapes = [(len(leg.domains), list(map(int, leg.turns or ())), leg.mixed) for leg, _ in legs]
    places = [[each[k] for k in ("corruption", "domain", "severity", "after")] for each in settings]
    data = [(samples.fingerprint, samples.contents) for samples in opened]
    return digest([shapes, places, data])[:16]


def _code_of(experiment: Experiment, reader: CodeReader) -> Mapping[str, Code]:
    """Return the code of each part and metric.

    The digests of the process that planned a job stand, unless this one imports something else.
    """
    metrics = {f"metrics.{name}": metric for name, metric in experiment.metrics.items()}
    found = {name: reader.code_of(part) for name, part in (experiment.parts | metrics).items()}
    if "_target_" in experiment.settings["scenario"]:  # then the settings do not show its fields
        found["scenario"] = reader.by_value(experiment.scenario)
    planned = experiment.code or {}
    if planned and all(c.imported.items() <= found[n].imported.items() for n, c in planned.items()):
        return planned
    scenario = experiment.settings["scenario"]
    nodes = {"method": experiment.settings["method"]}
    nodes |= {part: scenario.get(part) for part in ("order", "schedule")}
    nodes |= {f"metrics.{name}": m for name, m in experiment.settings.get("metrics", {}).items()}
    for part in nodes.keys() & found.keys():
        paths = _inputs(nodes[part], bool(found[part].values), experiment.output)
        found[part] |= reader.contents(paths)
    return found


def _inputs(node: object, is_users: bool, output: Path) -> Iterator[str]:
    """Yield the files that a part's arguments name, and for a user's part the folders too."""
    for name in names_in(_arguments(node)) if isinstance(node, dict) else ():
        is_folder = is_users and os.path.isdir(name)  # noqa: PTH112 (it may be any text)
        if is_folder and output.resolve().is_relative_to(Path(name).resolve()):
            continue  # every run changes it
        if is_folder or is_file(Path(name)):
            yield name


def _arguments(node: Mapping[str, Any]) -> list[Any]:
    given = (value for key, value in node.items() if key not in ("name", "title", "_target_"))
    return [_arguments(value) if isinstance(value, dict) else value for value in given]


def _request(experiment: Experiment, code: Mapping[str, Code], probed: str | None) -> Request:
    measuring = {key: value for key, value in experiment.settings.items() if key in MEASURING}
    measures = {}
    for name in experiment.metrics:
        of_metric = code[f"metrics.{name}"]
        setting = measuring.get("metrics", {}).get(name)
        measures[f"metrics.{name}"] = measure_digest(
            setting, of_metric.digest if of_metric else None
        )
    if experiment.probe:
        measures["probe"] = measure_digest(experiment.probe, probed)
    if experiment.cosines:
        measures["cosines"] = measure_digest(experiment.cosines)
    is_saved = {
        TRACE: True,
        PREDICTIONS: experiment.save_predictions,
        WEIGHTS: experiment.save_weights,
        LOGITS: experiment.save_logits,
        FEATURES: experiment.save_features,
    }
    files = [name for name in is_saved if is_saved[name]]
    return Request(files, measures, measuring, probed, code, experiment.made_at, experiment.rerun)


def _by_prefix(parent: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for folder in sorted(parent.glob("*-seed*-*")):
        found[folder.name.rpartition("-")[0]].append(folder)
    return found


def _file_name(name: object) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", str(name))[:100]
