"""Where a job reports as it goes. The records on disk never depend on a logger."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from retta.data.scenario import Stage
from retta.errors import first_line, require_choice
from retta.records import Record


class Logger:
    """Reports to the terminal only."""

    def start(self, job_id: str, name: str, settings: Mapping[str, Any], folder: Path) -> None:
        pass

    def step(self, stage: Stage, row: Mapping[str, Any]) -> None:
        pass

    def finish(self, results: Sequence[Record]) -> None:
        pass

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)


class WandbLogger(Logger):
    """One Weights & Biases run per job. A job that is started again continues its run."""

    _COLUMNS = (
        *("corruption", "after", "accuracy", "top5_accuracy"),
        *("calibration_error", "collapsed", "severity"),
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
        self._options = {"project": project, "group": group, "entity": entity, "mode": mode}
        self._system_stats = system_stats
        self._run: Any = None
        self._stages: set[str] = set()

    def start(self, job_id: str, name: str, settings: Mapping[str, Any], folder: Path) -> None:
        with self._harmless():
            import wandb

            self._run = wandb.init(
                id=job_id,
                name=name,
                config=dict(settings),
                dir=folder,
                resume="allow",
                reinit="finish_previous",
                settings=wandb.Settings(
                    x_disable_stats=not self._system_stats, finish_timeout=60, console="off"
                ),
                **self._options,
            )

    def step(self, stage: Stage, row: Mapping[str, Any]) -> None:
        if self._run is None:
            return
        name = stage.title
        with self._harmless():
            if name not in self._stages:  # a step of our own, since a resumed job repeats some
                self._run.define_metric(f"{name}/*", step_metric=f"{name}/step")
                self._stages.add(name)
            self._run.log({f"{name}/{key}": value for key, value in row.items()})

    def finish(self, results: Sequence[Record]) -> None:
        if (run := self._run) is None:
            return
        with self._harmless():
            import wandb

            rows = [[record[column] for column in self._COLUMNS] for record in results]
            try:
                run.log({"results": wandb.Table(columns=list(self._COLUMNS), data=rows)})
            finally:
                run.finish()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            warnings.warn(f"Logging to wandb has stopped: {first_line(error)}.", stacklevel=3)
