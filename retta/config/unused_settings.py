"""Settings that were given, but act on no job of the command.

A method declares which of its arguments are unused. For the runner's own keys there is a fixed
table of the likely mistakes, which need not be complete.
"""

import warnings
from collections.abc import Callable, Sequence

import torch

from retta.config.composer import Composed, Composer
from retta.config.job_configs import LEARNER_KEYS
from retta.config.overrides import Grid
from retta.config.trees import Config, is_under, omit
from retta.data.domain import CLEAN
from retta.methods.method import Method
from retta.runs.experiment import Experiment

Unused = dict[str, str]  # the reason for each key, which holds for the keys under it too
UnusedBy = Callable[[int, str], Unused]  # of a job's place in the sweep, and the key in question

_NO_STEP = "this method takes no gradient step."
_READ_BY_MAKE_METHOD = (
    *("method", "base", "lr", "precision", "fuse", "seed", "tuned", "transfer"),
    *("model", "data", "scenario", "batch_size"),  # these can still choose the rate
)


def warn_of_unused(
    composer: Composer, typed: Grid, jobs: Sequence[Composed], unused_by: UnusedBy
) -> None:
    """Warn of the overrides, and of the rows of a user's own sweep file."""
    rows = [] if composer.is_built_in else composer.rows()
    for key in dict.fromkeys(key for row in [*rows, typed] for key in row):
        if reason := _reason(key, jobs, unused_by):
            warnings.warn(f"{key.lstrip('+')} has no effect: {reason}", stacklevel=2)


def declared_by(method: Method, batch_size: int) -> Unused:
    """Return what the method and its base declare, by the keys that set those arguments."""
    declared = method.unused_settings(batch_size)
    unused = {f"method.{name}": reason for name, reason in declared.items()}
    unused |= {key: declared[key] for key in ("lr", "fuse") if key in declared}
    base = getattr(method, "base", None)
    if isinstance(base, Method):
        unused |= {f"base.{name}": why for name, why in base.unused_settings(batch_size).items()}
    if not method.takes_fuse and not getattr(base, "takes_fuse", False):
        unused["fuse"] = "it compiles the rules of score matching, and this method has none."
    return unused


def by_job(config: Config, experiment: Experiment, launcher: str) -> Unused:
    unused = _by_method(config, experiment.traits.uses_lr)
    unused["rows"] = "rows belong in a sweep's file, which -cn names."
    if all(domain.is_natural or domain.name == CLEAN for domain in experiment.domains):
        unused["severity"] = "it is the strength of a corruption, and these inputs have none."
    if not any(domain.is_natural for domain in experiment.domains):
        unused["held_out"] = "it names natural domains. The held-out corruptions are fixed."
    if config["scenario"].get("order") == "shuffled":
        unused["scenario.imbalance"] = "this order has no label shift. Use scenario=label_shift."
    finds_no_gpu = (
        config["device"] == "auto" and launcher != "slurm" and not torch.cuda.is_available()
    )
    if config["precision"] == "tf32" and (config["device"] == "cpu" or finds_no_gpu):
        unused["precision"] = "tf32 is for a GPU's tensor cores, and this runs on the CPU."
    if not config["dry_run"]:
        unused["estimate"] = "it goes with dry_run=true."
    return unused


def by_make_method(config: Config, method: Method) -> Unused:
    keys = [*omit(config, _READ_BY_MAKE_METHOD), "model.checkpoint", "method.fisher_samples"]
    reason = "make_method only builds the method, on the model and inputs that you give it."
    unused = _by_method(config, method.uses_lr) | declared_by(method, config["batch_size"])
    return unused | dict.fromkeys(keys, reason)


def _by_method(config: Config, uses_lr: bool) -> Unused:
    model, learner = config["model"], config["method"].get("learner") or {}
    unused = Unused()
    if config["lr"] != model.get("lr") and config["batch_size"] > 1:  # at 1, some double it
        unused["model.lr"] = (
            "the rate comes from lr=, or from the method's own default. Set it as lr=RATE."
        )
    if learner.get("frozen") != model.get("top_layers"):
        unused["model.top_layers"] = "this method's layers come from method.learner.frozen."
    if not config["base"]:
        unused["base"] = "this method has no base to choose."
    if not uses_lr:
        unused |= dict.fromkeys(("lr", "model.lr", "method.learner", "cosines"), _NO_STEP)
    return unused


def _reason(key: str, jobs: Sequence[Composed], unused_by: UnusedBy) -> str | None:
    """Return why the key acts on none of the jobs, or None if it may act on one."""
    dotted = key.replace("/", ".")
    if is_under(dotted, ["hydra"]) and not is_under(dotted, ("hydra.launcher", "hydra.searchpath")):
        return "retta uses Hydra only to compose its settings. Its folder is output=DIR."
    reasons = []
    for place in (place for place, job in enumerate(jobs) if key in job.choices):
        unused = unused_by(place, key)
        found = [unused[parent] for parent in unused if is_under(key, [parent])]
        if not found:
            return None
        reasons += found
    if reasons:
        return reasons[0]
    if is_under(key, LEARNER_KEYS):
        return _NO_STEP
    if jobs[0].config["pocket"] and is_under(key, ("model", "data")):
        return "pocket=true puts its own model and data in place of those given."
    return "no job has such a setting. Check its spelling."
