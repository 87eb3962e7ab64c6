"""What is installed here."""

import os
import platform
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import retta
from retta.diagnostics.subprocesses import Failed

_PACKAGES = ("torch", "torchvision", "triton", "timm", "numpy", "pillow", "hydra-core")
_OPTIONAL = ("submitit", "wandb", "requests", "transformers")


class Finding(NamedTuple):
    detail: str  # its line of the report
    figures: dict[str, Any]


def versions() -> Finding:
    found = {"retta": retta.__version__, "python": platform.python_version()}
    found |= {name: _version(name) for name in (*_PACKAGES, *_OPTIONAL)}
    return Finding(", ".join(f"{name} {number}" for name, number in found.items()), found)


def compilers() -> Finding:
    """Find the C++ compiler that fuses rules for a CPU, and the C compiler that Triton needs."""
    commands = {"C++": os.environ.get("CXX", "g++"), "C": os.environ.get("CC", "gcc")}
    found = {language: _greeting(command) for language, command in commands.items()}
    return Finding("; ".join(f"{language}: {text}" for language, text in found.items()), found)


def devices(asked: str) -> Finding:
    import torch

    from retta.runs.devices import describe, resolve_device, unusable_gpu
    from retta.system.hardware import usable_cores

    device = resolve_device(asked)
    if asked == "auto" and (problem := unusable_gpu()):
        raise Failed(problem)
    found = {"cpu": describe(torch.device("cpu"))}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        card = torch.cuda.get_device_properties(index)
        found[f"cuda:{index}"] = (
            f"{card.name}, {card.total_memory / 2**30:.0f} GiB, capability "
            f"{card.major}.{card.minor}, CUDA {torch.version.cuda}"
        )
    torch.ones(2, device=device).sum().item()  # a torch without kernels for this card fails here
    listed = "; ".join(f"{name}: {text}" for name, text in found.items())
    used = {"using": str(device), "cores": usable_cores()}
    return Finding(f"{listed}. Using {device}", found | used)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"


def _greeting(command: str) -> str:
    if not shutil.which(command):
        return f"{command} is absent"
    answer = subprocess.run([command, "--version"], capture_output=True, text=True)
    return answer.stdout.partition("\n")[0] or f"{command} does not answer"
