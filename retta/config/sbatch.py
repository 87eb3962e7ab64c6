"""What a job asks Slurm for: the `launcher` keys, joined with any made by hand."""

import re
import warnings
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from retta.errors import InputError, first_line, require

_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_RESOURCE_LISTS = ("gres", "tres-per-task")
_GPU_RESOURCE = re.compile(r"(gres[:/])?(gpu|mps|shard)([:=].*)?")
_SBATCH_LINE = re.compile(r"#SBATCH\s+--([\w-]+)[=\s]+['\"]?([^'\"\s]+)")


class Request(NamedTuple):
    parameters: dict[str, Any]  # submitit's, in place of those under hydra.launcher
    gpus: int


def request(config: DictConfig) -> Request:
    own, given = _plain(config.launcher), _plain(config.hydra.launcher)
    setup = [*(given["setup"] or []), *_setup_lines(own.get("setup"))]
    extra = given["additional_parameters"]
    given["gres"] = extra.pop("gres", given["gres"])  # it would replace the one made here
    options = _options(given | extra, setup)
    named = {f"--{name}={value}": n for name, value in options if (n := _gpus_in(name, value))}
    count, kind = own.get("gpus"), own.get("gpu_type")
    _check_gpus(count, kind, list(named))

    parameters = {"setup": setup or None, "gres": given["gres"], "additional_parameters": extra}
    if kind is not None:  # Hydra's gpus_per_node takes only a number
        parameters["gres"] = ",".join(filter(None, [f"gpu:{kind}:{count or 1}", given["gres"]]))
    elif count and not named:
        parameters["gpus_per_node"] = count
    by_name = dict(options)
    if cpus := by_name.get("cpus-per-task"):  # srun does not inherit it on every Slurm
        parameters["srun_args"] = [f"--cpus-per-task={cpus}"]
    on_gpu_node = "gpu" in re.split(r"[&|,*()\[\]]", by_name.get("constraint", "").lower())
    return Request(parameters, sum(named.values()) or count or int(kind is not None or on_gpu_node))


def _plain(node: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(node, resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(
            f"Cannot read {error.full_key}: {first_line(error)}. Give it one value, with inner "
            "quotes if it has commas, as in \"launcher.gres='gpu:1,tmp:10G'\"."
        ) from None


def _setup_lines(setup: Any) -> list[str]:
    lines = [] if setup is None else setup if isinstance(setup, list) else [setup]
    require(
        all(isinstance(line, str) for line in lines),
        f"launcher.setup must be a shell line or a list of them, not {setup!r}. "
        "Write \"launcher.setup=['module load cuda','export A=1']\".",
    )
    return lines


def _options(parameters: dict[str, Any], setup: list[str]) -> list[tuple[str, str]]:
    """The script's #SBATCH options, as sbatch spells them."""
    options = [
        (name.replace("_", "-"), str(value))
        for name, value in parameters.items()
        if value is not None and name not in ("setup", "additional_parameters")
    ]
    for name, value in options:  # submitit quotes a value, but a line break would end the comment
        require(
            "\n" not in name + value,
            f"The launcher's {name!r} holds a line break. Commands go in launcher.setup.",
        )
    return options + [(m[1], m[2]) for line in setup if (m := _SBATCH_LINE.match(line))]


def _gpus_in(option: str, value: str) -> int:
    """How many GPUs the option asks for. Any share of one, by mps or shard, counts as one."""
    total = 0
    for part in value.split(","):
        resource = _GPU_RESOURCE.fullmatch(part) if option in _RESOURCE_LISTS else None
        if resource or option in _GPU_COUNTS:
            count = int(last) if (last := re.split("[:=]", part)[-1]).isdecimal() else 1
            total += min(count, 1) if resource and resource[2] != "gpu" else count
    return total


def _check_gpus(count: int | None, kind: object, named: list[str]) -> None:
    require(
        kind is None or re.fullmatch(r"\w[\w.+-]*", str(kind)),
        f"launcher.gpu_type must be one name, such as a100 or 1g.10gb, not {kind!r}. "
        "Their number is launcher.gpus, and `sinfo -o %G` lists the cluster's names.",
    )
    requests = [f"launcher.gpu_type={kind}"] * (kind is not None) + named
    require(len(requests) <= 1, f"{' and '.join(requests)} each ask for GPUs. Keep one of them.")
    if named and count not in (None, 0, 1):
        warnings.warn(f"launcher.gpus={count} is ignored, as {named[0]} names them.", stacklevel=2)
