"""The order of the examinations, and their report."""

import textwrap
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from retta.config.composer import ROOT
from retta.diagnostics.subprocesses import Call, Outcome, run_apart
from retta.system.files import write_json

_POCKET = ("pocket_bn", "pocket_gn", "pocket_ln")
_PAPER = ("resnet50_bn", "resnet50_gn", "vit_b_ln")
_SECONDS_PER_CHECK = 400  # past this it hangs
_SECONDS_ON_A_GPU = 450  # timings that would end later are left out
_SECONDS_PER_TIMING = 150  # on a GPU; one that had this long and gave no answer hangs


class Doctor:
    def __init__(
        self, device: str, quick: bool, json_file: Path | None, models: Sequence[str] = _PAPER
    ) -> None:
        self.asked_device = device
        self.quick = quick
        self.json_file = json_file
        self.models = models  # to time; the first is not timed at batch size 1
        self.lines: list[dict[str, Any]] = []
        self.start = time.monotonic()

    def run(self) -> bool:
        """Examine the machine, and return whether all is well."""
        self._save(finished=False)
        calls = [_call(name, f"machine:{name}") for name in ("versions", "compilers")]
        calls.append(_call("devices", "machine:devices", self.asked_device))
        found = self._examine(calls).get("devices", {"using": "cpu", "cores": 1})
        device = found["using"]
        # A GPU may admit only one process at a time.
        self._examine(self._checks(device), min(4, found["cores"]) if device == "cpu" else 1)
        self._time(device)
        failed = [line["name"] for line in self.lines if line["status"] not in ("ok", "skipped")]
        self._save(finished=True, failed=failed)
        verdict = f"Failed: {'; '.join(failed)}." if failed else "Nothing failed."
        if skipped := [line["name"] for line in self.lines if line["status"] == "skipped"]:
            verdict += f" Skipped: {'; '.join(skipped)}."
        print(f"\n{verdict} It took {self._seconds():.0f} s, on {device}.")
        return not failed

    def _checks(self, device: str) -> list[Call]:
        files = sorted((ROOT / "conf" / "method").glob("*.yaml"))
        # A file that leaves a value open needs the user's code.
        methods = [f.stem for f in files if "???" not in yaml.safe_load(f.read_text()).values()]
        return [
            *(
                _call(f"fused rules, {model}", "checks:fused_rules", model, device, not self.quick)
                for model in (("pocket_bn", "pocket_ln") if self.quick else _POCKET)
            ),
            *(_call(f"score gradient, {m}", "checks:score_gradient", m, device) for m in _POCKET),
            *(_call(f"method {name}", "checks:method", name, device) for name in methods),
            _call("resume", "checks:resume", device),
        ]

    def _time(self, device: str) -> None:
        def timed(title: str, function: str, models: Iterable[str], *rest: Any) -> dict[str, Any]:
            figures = {}
            for model in models:
                call = _call(f"{model}, {title}", function, model, device, *rest)
                if passed := self._examine([call], may_skip=device != "cpu"):
                    figures[model] = passed[call.name]
            return figures

        usual_size = 8 if device == "cpu" else 64
        size = 2 if self.quick else usual_size
        in_batches = singly = timed(f"batch {size}", "speed:methods", self.models, size, self.quick)
        if not self.quick:
            singly = timed("batch 1", "speed:methods", self.models[1:], 1, False)
            timed("options", "speed:options", self.models, size)
        self._examine([_call("hours per table", "speed:tables", in_batches, singly)])

    def _examine(self, calls: list[Call], width: int = 1, may_skip: bool = False) -> dict[str, Any]:
        """Report each outcome as it comes, and return the figures of those that passed."""
        left = min(_SECONDS_ON_A_GPU - self._seconds(), _SECONDS_PER_TIMING)
        limit = left if may_skip else _SECONDS_PER_CHECK
        figures = {}
        for call, outcome in run_apart(calls, limit, width):
            if limit < _SECONDS_PER_TIMING and outcome.status == "timed out":
                outcome = Outcome("skipped", cause="No time left; `retta bench` times it.")
            if outcome.status == "ok":
                figures[call.name] = outcome.value.figures
            self._report(call.name, outcome)
        return figures

    def _report(self, name: str, outcome: Outcome) -> None:
        line = {"name": name, "seconds": round(outcome.seconds, 1), "status": outcome.status}
        line |= outcome.value._asdict() if outcome.status == "ok" else {"detail": outcome.cause}
        if outcome.traceback:
            line["traceback"] = outcome.traceback
        self.lines.append(line)
        self._save(finished=False)
        status = outcome.status if outcome.status == "ok" else outcome.status.upper()
        detail = textwrap.indent(str(line["detail"]), " " * 38).lstrip()
        print(f"{status:10}{name:28}{detail}", flush=True)

    def _seconds(self) -> float:
        return time.monotonic() - self.start

    def _save(self, **state: Any) -> None:
        if self.json_file:
            report = {"quick": self.quick, "seconds": round(self._seconds(), 1), **state}
            write_json(self.json_file, report | {"checks": self.lines})


def _call(name: str, function: str, *arguments: Any) -> Call:
    return Call(name, f"{__package__}.{function}", arguments)
