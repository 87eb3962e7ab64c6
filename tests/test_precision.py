"""TF32 on and off, whichever of torch's two interfaces the caller has used."""

from functools import partial
from operator import attrgetter

import pytest
import torch
from torch import backends

from retta.precision import tensor_cores

HAS_SWITCHES = hasattr(backends, "fp32_precision")
needs_switches = pytest.mark.skipif(not HAS_SWITCHES, reason="this torch has only allow_tf32")
FLAGS = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32"]
CUDA_SWITCHES = [f"{owner}.fp32_precision" for owner in ("cudnn", "cudnn.conv", "cuda.matmul")]
SWITCHES = ["fp32_precision", "mkldnn.matmul.fp32_precision", *CUDA_SWITCHES]

OLD_HABITS = [
    {},
    {"cuda.matmul.allow_tf32": True},
    {"cudnn.allow_tf32": False},
    {"products": "high"},
    {"products": "medium"},
]
NEW_HABITS = [
    {"fp32_precision": "tf32"},
    {"fp32_precision": "ieee"},
    {"cudnn.fp32_precision": "tf32", "cudnn.allow_tf32": False},
    {"cuda.matmul.fp32_precision": "tf32"},
    {"cudnn.conv.fp32_precision": "ieee"},
    {"products": "medium", "cuda.matmul.fp32_precision": "ieee"},
]
HABITS = OLD_HABITS + [pytest.param(habit, marks=needs_switches) for habit in NEW_HABITS]


def apply(settings):
    for name, value in settings.items():
        owner, _, attribute = f"backends.{name}".rpartition(".")
        if name == "products":
            torch.set_float32_matmul_precision(value)
        else:
            setattr(attrgetter(owner)(torch), attribute, value)


def readings():
    """Everything that torch tells, with None where it refuses to."""
    names = FLAGS + SWITCHES * HAS_SWITCHES
    readers = {name: partial(attrgetter(name), backends) for name in names}
    seen = {}
    for name, read in (readers | {"products": torch.get_float32_matmul_precision}).items():
        try:
            seen[name] = read()
        except RuntimeError:
            seen[name] = None
    return seen


@pytest.fixture(autouse=True)
def _back_to_the_defaults():
    yield
    apply({"products": "highest"} | dict.fromkeys(SWITCHES * HAS_SWITCHES, "none"))
    apply({"cudnn.allow_tf32": True})


@pytest.mark.parametrize("habit", HABITS, ids=str)
@pytest.mark.parametrize("allowed", [False, True])
def test_both_interfaces_agree_inside_and_are_restored_after_an_error(habit, allowed):
    apply(habit)
    before = readings()
    with pytest.raises(KeyError), tensor_cores(allowed):
        inside = readings()
        raise KeyError
    assert readings() == before
    expected = dict.fromkeys(FLAGS, allowed) | {"products": "high" if allowed else "highest"}
    expected |= dict.fromkeys(CUDA_SWITCHES * HAS_SWITCHES, "tf32" if allowed else "ieee")
    assert inside.items() >= expected.items()


@needs_switches
def test_a_switch_still_follows_the_global_one_afterwards():
    backends.fp32_precision = "tf32"
    with tensor_cores(False):
        pass
    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize("allowed", [False, True])
def test_compiled_code_can_read_the_flag_and_leaves_it_alone(allowed):
    apply({"cuda.matmul.fp32_precision": "tf32"} if HAS_SWITCHES else {"products": "high"})
    before = readings()
    shift = torch.compile(lambda x: x + torch._C._get_cublas_allow_tf32(), backend="eager")
    with tensor_cores(allowed):
        assert shift(torch.zeros(())) == allowed
    assert readings() == before
