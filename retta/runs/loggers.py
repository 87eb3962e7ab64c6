"""Where a job reports as it goes. The records on disk never depend on a logger."""

import sys
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from retta.errors import first_line, require_choice
from retta.records.record import Record
from retta.streams.scenario import Visit
from retta.system.files import read_json, write_json
from retta.system.optional import import_optional


class Logger:
    """Reports to the terminal only."""

    def start(self, id_file: Path, name: str, settings: Mapping[str, Any], folder: Path) -> None:
        """Open the job's run. `id_file` is the same at every start, and goes with its cells."""

    def step(self, visit: Visit, row: Mapping[str, Any]) -> None:
        pass

    def finish(self, results: Sequence[Record]) -> None:
        pass

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def say_once(self, message: str, said: set[str]) -> None:
        """Say a message unless it is among those that the command has `said`, and add it there."""
        if message not in said:
            said.add(message)
            self.say(message)


class WandbLogger(Logger):
    """One Weights & Biases run per job. A job that is started again continues its run."""

    _COLUMNS = (
        *("corruption", "after", "accuracy", "top5_accuracy"),
        *("calibration_error", "collapsed", "severity", "domain", "visit"),
    )

    def __init__(
        self,
        project: str,
        group: str,
        entity: str | None = None,
        mode: str | None = None,
        system_stats: bool = True,
    ) -> None:
        require_choice("logger.mode", mode or "online", ("online", "offline"))
        self._wandb = import_optional("wandb", "logger=wandb")
        self._options = {"project": project, "group": group, "entity": entity, "mode": mode}
        self._system_stats = system_stats
        self._run: Any = None
        self._titles: set[str] = set()

    def start(self, id_file: Path, name: str, settings: Mapping[str, Any], folder: Path) -> None:
        client = {"x_disable_stats": not self._system_stats, "console": "off"}

        def open_run(run_id: str) -> None:
            self._run = self._wandb.init(
                id=run_id,
                name=name,
                config=dict(settings),
                dir=folder,
                resume="allow",
                reinit="finish_previous",
                settings=self._wandb.Settings(**client),
                **self._options,
            )

        with self._harmless():
            if "finish_timeout" in self._wandb.Settings.model_fields:  # older clients lack it
                client["finish_timeout"] = 60
            if kept := read_json(id_file):
                try:
                    open_run(kept["id"])
                    return
                except Exception as error:  # the server never takes a deleted run's id again
                    self.say(f"Starting a new wandb run in place of the last: {first_line(error)}.")
            open_run(run_id := uuid.uuid4().hex[:20])
            write_json(id_file, {"id": run_id})

    def step(self, visit: Visit, row: Mapping[str, Any]) -> None:
        if self._run is None:
            return
        name = visit.title
        with self._harmless():
            if name not in self._titles:  # a step of our own, since a resumed job repeats some
                self._run.define_metric(f"{name}/*", step_metric=f"{name}/step")
                self._titles.add(name)
            self._run.log({f"{name}/{key}": value for key, value in row.items()})

    def finish(self, results: Sequence[Record]) -> None:
        if (run := self._run) is None:
            return
        with self._harmless():
            rows = [[getattr(record, column) for column in self._COLUMNS] for record in results]
            try:
                run.log({"results": self._wandb.Table(columns=list(self._COLUMNS), data=rows)})
            finally:
                run.finish()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            warnings.warn(f"Logging to wandb has stopped: {first_line(error)}.", stacklevel=3)
