"""The order of the examinations, and their report."""

import textwrap
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from retta.config.composer import ROOT
from retta.diagnostics.subprocesses import Outcome, Task, run_apart
from retta.system.files import write_json

_HERE = "retta.diagnostics.doctor"
_POCKET = ("pocket_bn", "pocket_gn", "pocket_ln")
_PAPER = ("resnet50_bn", "resnet50_gn", "vit_b_ln")
_SECONDS_PER_TASK = 400  # past this it hangs
_SECONDS_ON_A_GPU = 450  # timings that would end later are left out
_SECONDS_PER_TIMING = 150  # on a GPU; one that had this long and gave no answer hangs


class Visit:
    def __init__(self, asked_device: str, quick: bool, json_file: Path | None) -> None:
        self.asked_device, self.quick, self.json_file = asked_device, quick, json_file
        self.outcomes: list[Outcome] = []
        self.start = time.monotonic()

    def run(self) -> bool:
        """Whether all is well."""
        self._save(finished=False)
        tasks = [Task(name, f"{_HERE}.machine:{name}") for name in ("versions", "compilers")]
        tasks.append(Task("devices", f"{_HERE}.machine:devices", (self.asked_device,)))
        found = self._examine(tasks).get("devices", {"using": "cpu", "cores": 1})
        device = found["using"]
        # A GPU may admit only one process at a time.
        self._examine(self._checks(device), min(4, found["cores"]) if device == "cpu" else 1)
        self._time(device)
        failed = [each["name"] for each in self.outcomes if each["status"] not in ("ok", "skipped")]
        self._save(finished=True, failed=failed)
        verdict = f"Failed: {'; '.join(failed)}." if failed else "Nothing failed."
        if skipped := [each["name"] for each in self.outcomes if each["status"] == "skipped"]:
            verdict += f" Skipped: {'; '.join(skipped)}."
        print(f"\n{verdict} It took {self._seconds():.0f} s, on {device}.")
        return not failed

    def _checks(self, device: str) -> list[Task]:
        def check(name: str, function: str, *arguments: Any) -> Task:
            return Task(name, f"{_HERE}.checks:{function}", arguments)

        methods = sorted(path.stem for path in (ROOT / "conf" / "method").glob("*.yaml"))
        models = dict.fromkeys(methods, "pocket_bn") | {"foa": "pocket_ln", "tpt": "clip"}
        return [
            *(
                check(f"fused rules, {model}", "fused_rules", model, device, not self.quick)
                for model in (("pocket_bn", "pocket_ln") if self.quick else _POCKET)
            ),
            *(check(f"score gradient, {m}", "score_gradient", m, device) for m in _POCKET),
            *(check(f"method {name}", "method", name, models[name], device) for name in methods),
            check("resume", "resume", device),
        ]

    def _time(self, device: str) -> None:
        size = 2 if self.quick else 8 if device == "cpu" else 64

        def timed(title: str, function: str, models: Iterable[str], *rest: Any) -> dict[str, Any]:
            figures = {}
            for model in models:
                task = Task(
                    f"{model}, {title}", f"{_HERE}.speed:{function}", (model, device, *rest)
                )
                if own := self._examine([task], may_skip=device != "cpu"):
                    figures[model] = own[task.name]
            return figures

        in_batches = singly = timed(f"batch {size}", "methods", _PAPER, size, self.quick)
        if not self.quick:
            singly = timed("batch 1", "methods", _PAPER[1:], 1, False)
            timed("options", "options", _PAPER, size)
        self._examine([Task("hours per table", f"{_HERE}.speed:tables", (in_batches, singly))])

    def _examine(self, tasks: list[Task], width: int = 1, may_skip: bool = False) -> dict[str, Any]:
        """Report each outcome as it comes. Returns the figures of those that passed, by name."""
        left = min(_SECONDS_ON_A_GPU - self._seconds(), _SECONDS_PER_TIMING)
        limit = left if may_skip else _SECONDS_PER_TASK
        figures = {}
        for outcome in run_apart(tasks, limit, width):
            if limit < _SECONDS_PER_TIMING and outcome["status"] == "timed out":
                outcome |= {"status": "skipped", "detail": "No time left; `retta bench` times it."}
            if outcome["status"] == "ok":
                figures[outcome["name"]] = outcome["figures"]
            self.outcomes.append(outcome)
            self._save(finished=False)
            status = outcome["status"] if outcome["status"] == "ok" else outcome["status"].upper()
            detail = textwrap.indent(outcome["detail"], " " * 38).lstrip()
            print(f"{status:10}{outcome['name']:28}{detail}", flush=True)
        return figures

    def _seconds(self) -> float:
        return time.monotonic() - self.start

    def _save(self, **state: Any) -> None:
        if self.json_file:
            report = {"quick": self.quick, "seconds": round(self._seconds(), 1), **state}
            write_json(self.json_file, report | {"checks": self.outcomes})
