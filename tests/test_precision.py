"""TF32 on and off, whichever of torch's two interfaces the caller has used."""

import subprocess
import sys
from functools import partial
from operator import attrgetter

import pytest
import torch
from torch import backends

from retta.learner.precision import tensor_cores

HAS_SWITCHES = hasattr(backends, "fp32_precision")
needs_switches = pytest.mark.skipif(not HAS_SWITCHES, reason="this torch has only allow_tf32")
FLAGS = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32"]
CUDA_SWITCHES = [f"{owner}.fp32_precision" for owner in ("cudnn", "cudnn.conv", "cuda.matmul")]
SWITCHES = ["fp32_precision", "mkldnn.matmul.fp32_precision", *CUDA_SWITCHES]
# Whether in matrix products, and whether in convolutions.
TF32_IN = {"fp32": (False, False), "tf32_conv": (False, True), "tf32": (True, True)}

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
@pytest.mark.parametrize("precision", TF32_IN)
def test_both_interfaces_agree_inside_and_are_restored_after_an_error(habit, precision):
    apply(habit)
    before = readings()
    with pytest.raises(KeyError), tensor_cores(precision):
        inside = readings()
        raise KeyError
    assert readings() == before
    products, convolutions = TF32_IN[precision]
    expected = dict(zip(FLAGS, (products, convolutions), strict=True))
    expected["products"] = "high" if products else "highest"
    if HAS_SWITCHES:
        for switch, is_on in zip(CUDA_SWITCHES, (products, convolutions, products), strict=True):
            expected[switch] = "tf32" if is_on else "ieee"
    assert inside.items() >= expected.items()


def test_tf32_conv_is_what_torch_does_when_left_alone():
    ask = "from torch.backends import cuda, cudnn; print(cuda.matmul.allow_tf32, cudnn.allow_tf32)"
    with tensor_cores("tf32_conv"):
        inside = f"{backends.cuda.matmul.allow_tf32} {backends.cudnn.allow_tf32}\n"
    assert inside == subprocess.check_output([sys.executable, "-c", ask], text=True)


@needs_switches
def test_a_switch_still_follows_the_global_one_afterwards():
    backends.fp32_precision = "tf32"
    with tensor_cores("fp32"):
        pass
    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize("precision", TF32_IN)
def test_compiled_code_can_read_the_flag_and_leaves_it_alone(precision):
    apply({"cuda.matmul.fp32_precision": "tf32"} if HAS_SWITCHES else {"products": "high"})
    before = readings()
    shift = torch.compile(lambda x: x + torch._C._get_cublas_allow_tf32(), backend="eager")
    with tensor_cores(precision):
        assert shift(torch.zeros(())) == TF32_IN[precision][0]
    assert readings() == before
