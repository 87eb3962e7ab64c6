"""What is installed here."""

import os
import platform
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import retta
from retta.diagnostics.subprocesses import Failed

_PACKAGES = ("torch", "torchvision", "triton", "timm", "numpy", "pillow", "hydra-core")
_OPTIONAL = ("submitit", "wandb", "requests", "transformers")

Finding = tuple[str, dict[str, Any]]


def versions() -> Finding:
    found = {"retta": retta.__version__, "python": platform.python_version()}
    found |= {name: _version(name) for name in (*_PACKAGES, *_OPTIONAL)}
    return ", ".join(f"{name} {number}" for name, number in found.items()), found


def compilers() -> Finding:
    """The CPU's fused rules need the first. Triton needs the second, for a GPU's."""
    commands = {"C++": os.environ.get("CXX", "g++"), "C": os.environ.get("CC", "gcc")}
    found = {language: _greeting(command) for language, command in commands.items()}
    return "; ".join(f"{language}: {text}" for language, text in found.items()), found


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
    return f"{listed}. Using {device}", found | {"using": str(device), "cores": usable_cores()}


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
