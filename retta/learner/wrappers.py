"""Running a model as it was written, whatever has been put around it for speed.

Compiled code can take no jet. DataParallel would split a batch's statistics, and
DistributedDataParallel would wait for gradients that never come.
"""

import copy
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_ADDED_NAMES = re.compile(r"(?<![^.])(module|_orig_mod)\.")


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model within `torch.compile`, DataParallel and DistributedDataParallel."""
    inner = "module" if isinstance(model, _PARALLEL) else "_orig_mod"
    return unwrapped(getattr(model, inner)) if inner in model._modules else model


@torch.no_grad()
def copied(model: nn.Module) -> nn.Module:
    """Copy a model, even with a weight that `weight_norm` computed, which `deepcopy` refuses."""
    values = (value for module in model.modules() for value in vars(module).values())
    computed = (value for value in values if isinstance(value, Tensor) and not value.is_leaf)
    return copy.deepcopy(model, {id(value): value.detach().clone() for value in computed})


def drop_compiled_forwards(model: nn.Module) -> None:
    """Undo `net.forward = torch.compile(net.forward)`, by which a copy calls the original."""
    for module in model.modules():
        is_compiled = hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable")
        if is_compiled and unwrapped(module) is module:
            del module.forward


def bare_name(name: str) -> str:
    """Return the name that a layer or a weight would have without those wrappers."""
    return _ADDED_NAMES.sub("", name)


def has_wrappers(model: nn.Module) -> bool:
    return any(unwrapped(module) is not module for module in model.modules())


def parallel_parts(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, _PARALLEL)]


@contextmanager
def as_written(parallel: Iterable[nn.Module]) -> Iterator[None]:
    """Compile nothing within the block, and let these wrappers only call what they hold."""
    with ExitStack() as undo:
        undo.enter_context(compiler_stance("force_eager"))
        for wrapper in parallel:
            if "forward" not in vars(wrapper):
                vars(wrapper)["forward"] = wrapper.module
                undo.callback(vars(wrapper).pop, "forward")
        yield


def compiler_stance(stance: Any) -> AbstractContextManager[Any]:
    """Set the compiler's stance, if it is loaded. Importing it would take seconds."""
    return torch.compiler.set_stance(stance) if "torch._dynamo" in sys.modules else nullcontext()


def hides_its_norms(model: nn.Module) -> bool:
    """Tell whether TorchScript has put its norm layers out of reach."""
    names = (m.original_name for m in model.modules() if isinstance(m, torch.jit.ScriptModule))
    is_scripted = isinstance(unwrapped(model), torch.jit.ScriptModule)
    return is_scripted or any("Norm" in str(name) for name in names)
