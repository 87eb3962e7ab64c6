"""Settings that were given, but act on no job of the command.

A method declares which of its arguments are unused. For the runner's own keys there is a fixed
table of the likely mistakes, which need not be complete.
"""

import warnings
from collections.abc import Callable, Sequence

import torch

from retta.config.composer import Composed, Composer
from retta.config.job_configs import LEARNER_KEYS
from retta.config.overrides import Grid, value_of
from retta.config.trees import Config, is_under, leaves, omit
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
    given = Grid()
    for row in [] if composer.is_built_in else composer.rows():
        given |= {key: [*given.get(key, ()), *values] for key, values in row.items()}
    for key, values in (given | typed).items():
        for setting in _settings_in(key, values):
            if reason := _reason(key, values, setting, jobs, unused_by):
                warnings.warn(f"{setting} has no effect: {reason}", stacklevel=2)


def is_for_the_method(key: str) -> bool:
    """Return whether a method may declare the key unused, which takes building it."""
    return key in ("lr", "fuse") or ("." in key and is_under(key, ("method", "base")))


def declared_by(method: Method, config: Config) -> Unused:
    """Return what the method and its base declare, by the keys that set those arguments."""
    declared = method.unused_settings(config["batch_size"])
    unused = {f"method.{name}": reason for name, reason in declared.items()}
    unused |= {key: declared[key] for key in ("lr", "fuse") if key in declared}
    base = getattr(method, "base", None)
    if isinstance(base, Method):
        for name, reason in base.unused_settings(config["batch_size"]).items():
            unused |= {f"base.{name}": reason, f"method.base.{name}": reason}
    if not hasattr(method, "fuse") and not hasattr(base, "fuse"):
        unused["fuse"] = "it compiles the rules of score matching, and this method has none."
    return unused


def by_job(config: Config, experiment: Experiment, launcher: str) -> Unused:
    scenario, domains = experiment.scenario, experiment.domains
    is_natural = any(domain.is_natural for domain in domains)
    finds_no_gpu = launcher != "slurm" and not torch.cuda.is_available()
    is_on_cpu = config["device"] == "cpu" or (config["device"] == "auto" and finds_no_gpu)
    return by_method(config, experiment.traits.uses_lr) | _that_hold(
        (
            ["severity"],
            is_natural or all(domain.name == CLEAN for domain in domains),
            "it is the strength of a corruption, and these inputs have none.",
        ),
        (
            ["corruption"],
            config["domain"] is not None and not is_natural,
            "domain= chooses the domains in its place.",
        ),
        (
            [f"corruption.{name}" for name, on in config["corruption"].items() if on not in (0, 1)],
            True,
            "a corruption is switched by true or false, and its strength is severity=.",
        ),
        (
            ["held_out"],
            not is_natural,
            "it names natural domains. The held-out corruptions are fixed.",
        ),
        (
            ["scenario.imbalance"],
            isinstance(scenario.order, str) and scenario.order != "label_shift",
            "this order has no label shift. Use scenario=label_shift.",
        ),
        (
            ["scenario.batch_size"],
            config["batch_size"] != config["scenario"].get("batch_size"),
            "batch_size= takes its place.",
        ),
        (
            ["precision"],
            config["precision"] == "tf32" and is_on_cpu,
            "tf32 is for a GPU's tensor cores, and this runs on the CPU.",
        ),
        (["estimate"], not config["dry_run"], "it goes with dry_run=true."),
        (["transfer"], not config["tuned"], "it goes with tuned=FILE."),
        (["rows"], True, "rows belong in a sweep's file, which -cn names."),
        (
            ["hydra.launcher", *(f"launcher.{name}" for name in config["launcher"])],
            launcher == "serial",
            "the jobs run in this process. Choose launcher=local or slurm.",
        ),
    )


def by_method(config: Config, uses_lr: bool) -> Unused:
    method, model = config["method"], config["model"]
    learner = method.get("learner") or {}
    return _that_hold(
        (
            ["lr", "model.lr", "method.default_lr", "method.learner", "cosines"],
            not uses_lr,
            _NO_STEP,
        ),
        (
            ["model.lr"],
            config["lr"] != model.get("lr") and config["batch_size"] > 1,  # at 1, some double it
            "the rate comes from lr=, or from the method's own default. Set it as lr=RATE.",
        ),
        (
            ["method.default_lr"],
            config["lr"] != method.get("default_lr"),
            "lr= takes its place.",
        ),
        (
            ["model.top_layers"],
            learner.get("frozen") != model.get("top_layers"),
            "this method's layers come from method.learner.frozen. Name the frozen ones there.",
        ),
        (["base"], not config["base"], "this method has no base to choose."),
    )


def by_make_method(config: Config, method: Method) -> Unused:
    keys = [*omit(config, _READ_BY_MAKE_METHOD), "model.checkpoint", "method.fisher_samples"]
    reason = "make_method only builds the method, on the model and inputs that you give it."
    unused = by_method(config, method.uses_lr) | declared_by(method, config)
    return unused | dict.fromkeys(keys, reason)


def _that_hold(*table: tuple[Sequence[str], bool, str]) -> Unused:
    """Return each key's first reason whose condition holds."""
    return {key: reason for keys, holds, reason in reversed(table) if holds for key in keys}


def _settings_in(key: str, values: Sequence[str]) -> list[str]:
    """Return the key without its +. A dict in braces is as many settings as it has values."""
    given = [value_of(value) if value.startswith("{") else None for value in values]
    return list(dict.fromkeys(leaf for node in given for leaf in leaves(node, key.lstrip("+"))))


def _reason(
    key: str, values: Sequence[str], setting: str, jobs: Sequence[Composed], unused_by: UnusedBy
) -> str | None:
    """Return why the setting acts on none of the jobs, or None if it may act on one."""
    if _is_idle_in_hydra(setting):
        return "retta uses Hydra only to compose its settings. Its folder is output=DIR."
    reasons = []
    for place, job in enumerate(jobs):
        if _is_lost_to_pocket(job, key, values):
            reasons.append("pocket=true puts its own model and data in place of those given.")
        elif key in job.choices:
            unused = unused_by(place, setting)
            found = [unused[parent] for parent in unused if is_under(setting, [parent])]
            if not found:
                return None
            reasons.append(found[0])
    if reasons:
        return reasons[0]
    if is_under(key, LEARNER_KEYS):
        return _NO_STEP
    return "no job has such a setting. Check its spelling."


def _is_idle_in_hydra(setting: str) -> bool:
    dotted = setting.replace("/", ".")
    is_read = is_under(dotted, ("hydra.launcher", "hydra.searchpath"))
    return is_under(dotted, ["hydra"]) and not is_read


def _is_lost_to_pocket(job: Composed, key: str, values: Sequence[str]) -> bool:
    if job.config["pocket"] is not True or job.choices.get("data") != "pocket":
        return False
    if key == "data":
        return "pocket" not in values
    is_of_replaced = is_under(key, ("model", "data")) and key.lstrip("+") != "model.pocket"
    return is_of_replaced and key not in job.choices
