"""CUDA's errors, in the words of the libraries that raise them."""

from unittest.mock import Mock

import pytest
import torch

import retta
from retta.runs import devices
from retta.runs.plan import Planner
from retta.system import hardware
from tests.support import records_in

SWEEP = "-m method=source,tent,norm corruption=fog samples=2 output=out"
ILLEGAL = "CUDA error: an illegal memory access was encountered"
NO_MEMORY = [
    "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
    "CUDA driver error: out of memory",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "cuFFT error: CUFFT_ALLOC_FAILED",
    "Triton Error [CUDA]: out of memory",
]
OTHERS = [ILLEGAL, "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED", "workers are out of shared memory"]


@pytest.mark.parametrize("text", NO_MEMORY + OTHERS)
def test_a_lack_of_memory_is_known_also_behind_another_error(text):
    error, wrapper = RuntimeError(text), ValueError("it does not compile")
    wrapper.__cause__ = error
    assert hardware.is_out_of_memory(error) == (text in NO_MEMORY)
    assert hardware.is_out_of_memory(wrapper) == (text in NO_MEMORY)


def test_the_checks_before_a_run_give_the_advice_too(cli, monkeypatch):
    monkeypatch.setattr(Planner, "plan", Mock(side_effect=RuntimeError(NO_MEMORY[0])))
    assert "launcher.jobs_per_gpu" in cli(SWEEP, status=1).err


@pytest.mark.parametrize(
    ("text", "finished", "words"),
    [(ILLEGAL, ["source"], "stops here"), (NO_MEMORY[0], ["norm", "source"], "never shrunk")],
)
def test_a_sweep_stops_only_if_the_gpu_is_lost(cli, monkeypatch, text, finished, words):
    fail = Mock(side_effect=RuntimeError(text))
    cuda = Mock(wraps=torch.cuda, is_initialized=lambda: True, synchronize=fail)
    monkeypatch.setattr(devices, "torch", Mock(wraps=torch, cuda=cuda))
    monkeypatch.setattr(retta.Tent, "step", fail)
    said = cli(SWEEP, status=1).err
    assert words in said and (text != ILLEGAL or ILLEGAL in said)
    assert [record["method"] for record in records_in("out")] == finished
