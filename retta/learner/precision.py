"""The arithmetic that a step runs in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.backends import cuda, cudnn

PRECISIONS = ("fp32", "tf32_conv", "tf32", "bf16")

# Newer versions of torch keep `fp32_precision` switches beside the `allow_tf32` flags. Reading a
# flag raises while the two disagree, and torch.compile reads both. A switch at "none" follows its
# backend's "all". They go by name here, since the objects that hold them vary between versions.
_CUDA = [("cuda", operation) for operation in ("all", "matmul", "conv", "rnn")]
_SWITCHES = [*_CUDA, ("mkldnn", "matmul")] if hasattr(cudnn, "fp32_precision") else []


@contextmanager
def tensor_cores(precision: str) -> Iterator[None]:
    """Allow TF32 on CUDA where the precision does. "tf32_conv" is torch's own default."""
    in_convolutions, in_products = precision != "fp32", precision in ("tf32", "bf16")
    before = {switch: _read(switch) for switch in _SWITCHES}
    for switch in _SWITCHES:
        _write(switch, "ieee")
    products, convolutions = torch.get_float32_matmul_precision(), _cudnn_flag()
    try:
        # These also set their switches.
        cudnn.allow_tf32, cuda.matmul.allow_tf32 = in_convolutions, in_products
        if _SWITCHES and in_products:
            _write(("cuda", "all"), "tf32")
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        cudnn.allow_tf32 = convolutions
        for switch, value in before.items():
            _write(switch, "none")  # what was inherited stays so
            if _read(switch) != value:
                _write(switch, value)


def _cudnn_flag() -> bool:
    """Read the flag. With every switch at "ieee", it can only disagree by being on."""
    try:
        return cudnn.allow_tf32
    except RuntimeError:
        return True


def _read(switch: tuple[str, str]) -> str:
    return torch._C._get_fp32_precision_getter(*switch)


def _write(switch: tuple[str, str], value: str) -> None:
    torch._C._set_fp32_precision_setter(*switch, value)
