"""Where a sweep's jobs are to run, from the `launcher` and `hydra.launcher` nodes."""

import warnings
from collections.abc import Sequence
from typing import Any

from omegaconf import OmegaConf

from retta.config import nodes, sbatch
from retta.config.composer import Composed, Composer
from retta.config.trees import is_under
from retta.errors import require, require_count
from retta.launch.launcher import Launcher

_KINDS = {"BasicLauncher": "serial", "LocalLauncher": "local", "SlurmLauncher": "slurm"}
_LEAST = {"jobs": 1, "jobs_per_gpu": 1, "gpus": 0, "cpus": 1, "minutes": 1, "array_width": 1}
_FOR_ANY_EXECUTOR = (
    *("timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes"),
    *("name", "stderr_to_stdout"),
)


def launcher_of(composer: Composer, sweep: Sequence[Composed]) -> tuple[Launcher, list[Composed]]:
    """The launcher, and the sweep with the device that follows from it."""
    own = sweep[0].config["launcher"]
    require(
        all(each.config["launcher"] == own for each in sweep),
        "A sweep has one launcher. Give each launcher setting a single value.",
    )
    for key, first in sweep[0].choices.items():
        if is_under(key, ["hydra.launcher"]) and any(e.choices.get(key) != first for e in sweep):
            warnings.warn(
                f"Only {key}={first} has an effect: a sweep has one launcher.", stacklevel=2
            )
    for key, least in _LEAST.items():
        if own.get(key) is not None:
            require_count(f"launcher.{key}", own[key], least)
    require(
        isinstance(own.get("split", False), bool),
        f"launcher.split must be true or false, not {own.get('split')!r}.",
    )
    target = composer.hydra_launcher(sweep[0].choices)["_target_"]
    kind = _KINDS.get(target.rpartition(".")[2], "plugin")
    imports = composer.import_paths
    if kind in ("serial", "plugin"):
        return Launcher("serial", imports), list(sweep)
    config = composer.configs.tree(sweep[0].choices)
    with nodes.resolving():
        request = sbatch.request(config) if kind == "slurm" else sbatch.Request({}, 0)
        given: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    parameters = {
        key if key in _FOR_ANY_EXECUTOR else f"{kind}_{key}": value
        for key, value in (given | request.parameters).items()
        if key not in ("_target_", "submitit_folder")
    }
    sweep = [_on_gpu(composer, each) if request.gpus else each for each in sweep]
    launcher = Launcher(kind, imports, own, parameters, gpus=request.gpus)
    if kind == "slurm" and launcher.pack_size > (cpus := given["cpus_per_task"] or 1):
        warnings.warn(
            f"{launcher.pack_size} jobs will share {cpus} core(s), and each keeps one busy. "
            "Raise launcher.cpus, which is for all of them together.",
            stacklevel=2,
        )
    return launcher, list(sweep)


def _on_gpu(composer: Composer, composed: Composed) -> Composed:
    """The YAML's default sees only launcher.gpus. A device that the user chose stays."""
    choices, config = composed
    is_default = (
        config["device"] == "cpu"
        and "${" in nodes.unresolved(composer.configs.tree(choices))["device"]
    )
    if is_default or config["device"] == "auto":
        return Composed({**choices, "device": "cuda"}, config | {"device": "cuda"})
    return composed
