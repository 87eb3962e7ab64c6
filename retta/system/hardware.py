"""The machine's cores and memory."""

import ctypes
import gc
import os
import platform
import re
import resource
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from retta.errors import require

LESS_MEMORY_ADVICE = (
    "The batch is never shrunk, since that would change the method. Try a lower "
    "launcher.jobs_per_gpu, a device that is larger or that no other program uses, a smaller "
    "method.chunk (ReTTA without BatchNorm), precision=bf16, or a smaller batch_size, which is "
    "another protocol."
)
OUT_OF_MEMORY_ADVICE = f"Out of memory. {LESS_MEMORY_ADVICE}"
# From the CPU's allocator; from CUDA and Triton; and from cuBLAS, cuDNN and their kin.
_NO_MEMORY = re.compile(
    r"can't allocate memory|(?i:CUDA.*out.of.memory)|\bCU\w+_ALLOC(ATION)?_FAILED"
)

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_STATUS = "/proc/self/status"

# The variable in which a launcher says how many jobs share this machine or allocation.
SIDE_BY_SIDE = "RETTA_SIDE_BY_SIDE"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_workers(asked: int | None, device: torch.device, batch_bytes: int) -> int:
    """Return how many processes decode. A CPU needs every core for the model, so it gets none."""
    shared = Path("/dev/shm")
    # Each worker keeps two batches there, and writes a third.
    room = shutil.disk_usage(shared).free // (3 * batch_bytes) if shared.is_dir() else sys.maxsize
    if asked is None:
        jobs = int(os.environ.get(SIDE_BY_SIDE, 1))
        spare = max(0, usable_cores() // jobs - 1)
        return 0 if device.type == "cpu" else min(8, spare, room // jobs)
    require(
        asked <= room,
        f"Shared memory has room for {room} loader workers, not {asked}. "
        "Lower workers, or enlarge /dev/shm (Docker: --shm-size).",
    )
    return asked


def keep_freed_memory() -> None:
    """Stop glibc from returning large tensors' pages, which the next step would fault back in."""
    if _IS_GLIBC:
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        # Up to glibc 2.34 the first is refused, and the second alone would be slower than neither.
        if mallopt(mmap_threshold, 2**31 - 1):
            mallopt(trim_threshold, 2**31 - 1)


def reset_peak_memory(device: torch.device) -> bool:
    """Count the peak from now on. Return whether the system allows that."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return True
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def memory_in_use(device: torch.device) -> int | None:
    """Return the bytes that this process has allocated there, or None if the system cannot tell.

    On a CPU it first hands back what is free, which a later peak would otherwise hide in.
    """
    if device.type == "cuda":
        return torch.cuda.memory_allocated(device)
    if not _IS_GLIBC:
        return None
    ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError, IndexError):
        return _bytes_in(_STATUS, "RssAnon")
    return None


def peak_in_use(device: torch.device) -> int:
    """Return the peak of `memory_in_use`. It leaves out mapped files, such as the libraries."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    mapped = _bytes_in(_STATUS, "RssFile") + _bytes_in(_STATUS, "RssShmem")
    return _bytes_in(_STATUS, "VmHWM") - mapped


def peak_memory(device: torch.device) -> int:
    """Return the peak in bytes: of tensors on a GPU, of the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError, IndexError):
        return _bytes_in(_STATUS, "VmHWM")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


@contextmanager
def within_free_memory(device: torch.device) -> Iterator[None]:
    """Start from what this process needs now, and raise an error where Linux would kill it."""
    gc.collect()
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if device.type == "cpu" and _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
        most = _bytes_in(_STATUS, "VmData") + free_memory()
        if limits[0] == resource.RLIM_INFINITY or most < limits[0]:
            resource.setrlimit(resource.RLIMIT_DATA, (most, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def free_memory() -> int:
    """Return the free bytes of the machine, or of the container if that has less."""
    free = _bytes_in("/proc/meminfo", "MemAvailable")
    with suppress(OSError, ValueError):
        allowed = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, allowed - _bytes_in(_STATUS, "VmRSS"))
    return free


def _bytes_in(file: str, key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path(file).read_text())[0])


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error, or one behind it, is a lack of memory. Few have a type for it."""
    is_in_message = isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error))
    if is_in_message or isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    behind = error.__cause__ if error.__suppress_context__ else error.__context__
    return behind is not None and behind is not error and is_out_of_memory(behind)
