"""Kernels that give the same result every time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.backends import cudnn

from retta.errors import InputError

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"  # read at the process's first product on a GPU
_WORKSPACE_SIZE = ":4096:8"
_REFUSAL = " does not have a deterministic implementation"


@contextmanager
def repeatable_kernels(is_wanted: bool) -> Iterator[None]:
    """Use only such kernels within the block, in cuDNN too, and in Inductor where it can."""
    with ExitStack() as undo:
        if is_wanted:
            undo.enter_context(_naming_refusals())
            undo.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            if _WORKSPACE not in os.environ:
                os.environ[_WORKSPACE] = _WORKSPACE_SIZE
                undo.callback(os.environ.pop, _WORKSPACE)
            torch.use_deterministic_algorithms(True)
            cudnn.benchmark = False
        yield


@contextmanager
def _naming_refusals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if _WORKSPACE in str(error):
            raise InputError(
                "This process used the GPU before deterministic=true took effect. Start Python "
                f"with {_WORKSPACE}={_WORKSPACE_SIZE} in its environment."
            ) from error
        operation, is_refusal, _ = str(error).partition(_REFUSAL)
        if not is_refusal:
            raise
        raise InputError(
            f"This model or method needs {operation}, for which torch has no repeatable kernel on "
            "this device. Run it without deterministic=true, or on another kind of device."
        ) from error
