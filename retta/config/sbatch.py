"""From the `launcher` and `hydra.launcher` nodes to what each Slurm job asks for."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from retta.config.trees import Config, omit
from retta.errors import require, require_count
from retta.launch.request import Request

# The keys of `hydra.launcher` are sbatch's options, but for these.
_RENAMED = {"name": "job-name", "tasks_per_node": "ntasks-per-node"}
_NO_OPTIONS = (
    *("_target_", "additional_parameters", "array_parallelism", "max_num_timeout", "mem_gb"),
    *("setup", "signal_delay_s", "stderr_to_stdout", "timeout_min"),
)
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_RESOURCE_LISTS = ("gres", "tres-per-task")
_SHARES_OF_A_GPU = ("mps", "shard")


def request_of(launcher: Config, hydra_launcher: Config) -> Request:
    options = _options(hydra_launcher)
    gpus, gpu_options = _gpu_request(launcher.get("gpus"), launcher.get("gpu_type"), options)
    require_count("launcher.minutes", hydra_launcher["timeout_min"])
    require_count("launcher.warning_seconds", hydra_launcher["signal_delay_s"], 0)
    require_count("launcher.requeues", hydra_launcher["max_num_timeout"], 0)
    require_count("launcher.array_width", hydra_launcher["array_parallelism"])
    return Request(
        options=options | gpu_options,
        gpus=gpus,
        memory_gb=hydra_launcher["mem_gb"],
        minutes=hydra_launcher["timeout_min"],
        warning_seconds=hydra_launcher["signal_delay_s"],
        requeues=hydra_launcher["max_num_timeout"],
        array_width=hydra_launcher["array_parallelism"],
        setup=[*_shell_lines(hydra_launcher["setup"]), *_shell_lines(launcher.get("setup"))],
        stderr_to_stdout=hydra_launcher["stderr_to_stdout"],
    )


def _options(hydra_launcher: Config) -> dict[str, object]:
    """Return the options that are set, by sbatch's names."""
    given = omit(hydra_launcher, _NO_OPTIONS) | hydra_launcher["additional_parameters"]
    options: dict[str, object] = {}
    for key, value in given.items():
        name = _RENAMED.get(key, key.replace("_", "-"))
        require(  # a value is quoted in the script, but a line break would end its comment
            "\n" not in f"{name}{value}",
            f"The launcher's {name!r} holds a line break. Commands go in launcher.setup.",
        )
        if value is not None and value is not False:
            options[name] = value
    return options


def _shell_lines(setup: Any) -> list[str]:
    if setup is None:
        return []
    lines = setup if isinstance(setup, list) else [setup]
    for line in lines:
        require(
            isinstance(line, str),
            f"launcher.setup must be a shell line or a list of them, not {setup!r}. "
            "Write \"launcher.setup=['module load cuda','export A=1']\".",
        )
        require(
            "#SBATCH" not in line,
            "launcher.setup is for shell commands. Give an option of sbatch as "
            "+hydra.launcher.additional_parameters.NAME=VALUE.",
        )
    return lines


def _gpu_request(
    count: int | None, gpu_type: object, options: Mapping[str, object]
) -> tuple[int, dict[str, object]]:
    """Return the number of a job's GPUs, and the options that must be added to ask for them."""
    counts = {f"--{name}={value}": _gpus_in(name, str(value)) for name, value in options.items()}
    asking = [option for option in counts if counts[option]]
    ways = asking if gpu_type is None else [f"launcher.gpu_type={gpu_type}", *asking]
    require(len(ways) <= 1, f"{' and '.join(ways)} each ask for GPUs. Keep one of them.")
    if asking:
        if count and count > 1:
            warnings.warn(
                f"launcher.gpus={count} is ignored, as {asking[0]} names them.", stacklevel=2
            )
        return counts[asking[0]], {}
    if gpu_type is not None:
        require(
            re.fullmatch(r"\w[\w.+-]*", str(gpu_type)),
            f"launcher.gpu_type must be one name, such as a100 or 1g.10gb, not {gpu_type!r}. "
            "Their number is launcher.gpus, and `sinfo -o %G` lists the cluster's names.",
        )
        gres = f"gpu:{gpu_type}:{count or 1}"
        return count or 1, {"gres": f"{gres},{options['gres']}" if "gres" in options else gres}
    if count:
        return count, {"gpus-per-node": count}
    features = re.split(r"[&|,*()\[\]]", str(options.get("constraint", "")).lower())
    return int("gpu" in features), {}


def _gpus_in(option: str, value: str) -> int:
    """Count the GPUs in an option such as gpus=h100:2 or gres=gpu:2,tmp:10G."""
    total = 0
    for item in value.split(","):
        fields = re.split("[:=/]", item.removeprefix("gres:").removeprefix("gres/"))
        count = int(fields[-1]) if fields[-1].isdecimal() else 1
        if option in _GPU_COUNTS or (option in _RESOURCE_LISTS and fields[0] == "gpu"):
            total += count
        elif option in _RESOURCE_LISTS and fields[0] in _SHARES_OF_A_GPU:
            total += min(count, 1)
    return total
