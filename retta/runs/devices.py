"""Choosing the device, and saying what it is."""

import os
import platform
import re
import shutil
import subprocess
import warnings
from contextlib import suppress
from pathlib import Path

import torch

from retta.errors import require, unknown
from retta.system.hardware import is_out_of_memory


class GpuLost(RuntimeError):
    """A fatal CUDA error has left this process without its GPU."""


def check_device_name(name: str) -> None:
    require(
        name != "mps", "retta does not run on Apple's GPUs, which lack float64. Use device=cpu."
    )
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(name)):
        raise unknown("device", name, ("auto", "cpu", "cuda", "cuda:0"))


def resolve_device(name: str) -> torch.device:
    check_device_name(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and (problem := unusable_gpu()):
            warnings.warn(f"{problem} Running on the CPU; device=cpu silences this.", stacklevel=1)
    device = torch.device(name)
    if device.type == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        require(
            (device.index or 0) < count,
            f"device={name} was asked for, but torch can use {count or 'no'} CUDA device(s) here. "
            f"{unusable_gpu() or 'Check the driver and CUDA_VISIBLE_DEVICES.'} Or use device=cpu.",
        )
    return device


def settle(device: str, precision: str) -> tuple[str, str]:
    """Return both as a cell will have them, wherever its job runs. On a CPU tf32_conv is fp32."""
    if precision != "tf32_conv":
        return device, precision
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return device, "fp32"
    return "cuda" if device == "auto" else device, precision


def unusable_gpu() -> str | None:
    """Return the cause and the remedy, if this process may have a GPU that torch cannot use."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not (torch.cuda.device_count() or _driver_lists_a_gpu()):
        return None
    build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
    return (
        f"This machine has a GPU that torch cannot use; torch {torch.__version__} {build}. "
        "Install a torch for the CUDA version that nvidia-smi shows, or an older one."
    )


def _driver_lists_a_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(["nvidia-smi", "-L"], timeout=20).startswith(b"GPU")
    return False


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.machine()
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{name}, {torch.get_num_threads()} thread(s)"


def announcement(device: torch.device, precision: str) -> str:
    line = f"Running on {device} ({describe(device)}) in {precision}"
    if device.type == "cuda" and precision == "fp32":
        line += ". precision=tf32_conv, as in the papers, would use the tensor cores"
    return line


def make_current(device: torch.device) -> None:
    """Make a GPU the current one, or pinning memory would claim GPU 0, which may be another's."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def is_gpu_lost() -> bool:
    """Return whether CUDA fails every call, as it does after an error like an illegal access."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return not is_out_of_memory(error)  # there may be room for a context later
    return False
