"""Where a sweep's jobs are to run, from the `launcher` and `hydra.launcher` nodes."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from retta.config.composer import Composed, Composer
from retta.config.sbatch import request_of
from retta.config.trees import Config, is_under
from retta.errors import require, require_count, require_range
from retta.launch.launcher import Kind, Launcher

_KINDS: dict[str, Kind] = {
    "BasicLauncher": "serial",
    "LocalLauncher": "local",
    "SlurmLauncher": "slurm",
}
_LEAST = {"jobs": 1, "jobs_per_gpu": 1, "gpus": 0, "cpus": 1, "memory_gb": 0}
_READ_BY_LOCAL_EXECUTOR = ("timeout_min", "gpus_per_node", "tasks_per_node", "stderr_to_stdout")


def launcher_of(composer: Composer, sweep: Sequence[Composed]) -> tuple[Launcher, list[Composed]]:
    """Return the sweep's launcher, and its jobs with the device that follows from that."""
    _check_single_values(sweep)
    node = sweep[0].config["launcher"]
    _check_values(node)
    hydra_node = composer.hydra_launcher(sweep[0].choices)
    class_name = hydra_node["_target_"].rpartition(".")[2]
    require(
        class_name in _KINDS,
        f"retta cannot use Hydra's {class_name}. Choose launcher=serial, local or slurm.",
    )
    launcher = Launcher(
        _KINDS[class_name],
        [*(Path(place).absolute() for place in sys.path), *composer.import_paths],
        splits=node.get("split", False),
        jobs_per_gpu=node.get("jobs_per_gpu"),
        jobs=node.get("jobs"),
        waits=node.get("wait", Launcher.waits),
        poll_seconds=node.get("poll_seconds", Launcher.poll_seconds),
    )
    if launcher.kind == "local":
        parameters = {key: hydra_node[key] for key in _READ_BY_LOCAL_EXECUTOR}
        launcher = replace(launcher, local_parameters=parameters)
    if launcher.kind == "slurm":
        launcher = replace(launcher, request=request_of(node, hydra_node))
        _warn_of_few_cores(launcher.pack_size, hydra_node["cpus_per_task"] or 1)
    return launcher, [_with_device(job, launcher.request.gpus) for job in sweep]


def _check_single_values(sweep: Sequence[Composed]) -> None:
    require(
        all(job.config["launcher"] == sweep[0].config["launcher"] for job in sweep),
        "A sweep has one launcher. Give each launcher setting a single value.",
    )
    for key, first in sweep[0].choices.items():
        is_hydras = is_under(key, ("hydra.launcher", "hydra/launcher"))
        if is_hydras and any(job.choices.get(key) != first for job in sweep):
            warnings.warn(
                f"Only {key}={first} has an effect: a sweep has one launcher.", stacklevel=2
            )


def _check_values(node: Config) -> None:
    for key, least in _LEAST.items():
        if node.get(key) is not None:
            require_count(f"launcher.{key}", node[key], least)
    for key in ("split", "wait"):
        value = node.get(key, False)
        require(isinstance(value, bool), f"launcher.{key} must be true or false, not {value!r}.")
    for key in ("partition", "account", "qos", "gres", "constraint"):
        require(
            not isinstance(node.get(key), list | dict),
            f"Give launcher.{key} one value, with inner quotes if it has commas, as in "
            "\"launcher.gres='gpu:1,tmp:10G'\".",
        )
    require_range("launcher.poll_seconds", node.get("poll_seconds", 0), 0, 86_400)


def _warn_of_few_cores(jobs: int, cores: int) -> None:
    if jobs > cores:
        warnings.warn(
            f"{jobs} jobs will share {cores} core(s), and each keeps one busy. "
            "Raise launcher.cpus, which is for all of them together.",
            stacklevel=2,
        )


def _with_device(job: Composed, gpus: int) -> Composed:
    """Give a job that asks Slurm for a GPU that device, so that it fails if it finds none."""
    device = job.config["device"]
    if gpus and device in (None, "auto"):
        return job._replace(config=job.config | {"device": "cuda"})
    if device is None:
        return job._replace(config=job.config | {"device": "cpu"})
    return job
