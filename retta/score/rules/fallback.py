"""The slow route for operations without a rule: forward mode, nested twice.

Torch's forward mode is silently wrong at this depth for some fused kernels, so an operation goes
this way only if all the kernels it runs are of a kind known to be right.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from retta.errors import first_line
from retta.score.jet import ANY_OTHER, Jet, UnsupportedOperation, rule, values

# Beside elementwise kernels and views.
_TRUSTED = frozenset(
    {
        *("_to_copy", "_unsafe_view", "cat", "stack", "constant_pad_nd", "tril", "triu", "flip"),
        *("gather", "index", "index_select", "masked_fill", "repeat", "roll", "scalar_tensor"),
        *("sum", "mean", "cumsum", "var", "var_mean"),
        *("max", "min", "amax", "amin", "adaptive_max_pool2d", "max_pool2d_with_indices"),
        *("mm", "bmm", "addmm", "baddbmm", "convolution", "avg_pool2d", "avg_pool3d"),
        *("gelu", "hardswish", "leaky_relu", "_prelu_kernel"),
    }
)


@rule(
    *("zeros_like", "ones_like", "empty_like", "full_like"),
    *("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor"),
)
def constant(func: Any, *args: Any, **kwargs: Any) -> Tensor:
    return func(*values(args), **values(kwargs))


@rule("item", "tolist", "numpy", "__float__", "__setitem__", "__set__")
def refuse(func: Any, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedOperation(func.__name__, "the derivatives would be left behind")


@rule(ANY_OTHER)
def nested_forward_mode(func: Any, *args: Any, **kwargs: Any) -> Any:
    with _Kernels() as kernels, torch.no_grad():
        plain = func(*values(args), **values(kwargs))
    outputs, output_tree = tree_flatten(plain)
    smooth = [i for i, y in enumerate(outputs) if _is_smooth(y)]
    if not smooth:  # a comparison, an index, a question about the shape
        return plain
    if kernels.untrusted:
        raise UnsupportedOperation(func.__name__, f"there is no rule for {kernels.untrusted[0]}")
    leaves, input_tree = tree_flatten((args, kwargs))

    def along_curve(t: Tensor) -> list[Tensor]:
        moved = [_at(leaf, t) if isinstance(leaf, Jet) else leaf for leaf in leaves]
        moved_args, moved_kwargs = tree_unflatten(moved, input_tree)
        results, _ = tree_flatten(func(*moved_args, **moved_kwargs))
        return [results[i] for i in smooth]

    zero = outputs[smooth[0]].new_zeros(())
    one = torch.ones_like(zero)
    try:
        (value, first), (_, second) = torch.func.jvp(  # type: ignore[misc]
            lambda t: torch.func.jvp(along_curve, (t,), (one,)), (zero,), (one,)
        )
    except NotImplementedError as error:
        raise UnsupportedOperation(func.__name__, first_line(error)) from error
    for position, i in enumerate(smooth):
        outputs[i] = Jet((value[position], first[position], second[position] / 2))
    return tree_unflatten(outputs, output_tree)


def _at(jet: Jet, t: Tensor) -> Tensor:
    x0, x1, x2 = jet.streams
    return x0 + t * (x1 if x2 is None else x1 + t * x2)


def _is_smooth(output: Any) -> bool:
    return isinstance(output, Tensor) and (output.is_floating_point() or output.is_complex())


class _Kernels(TorchDispatchMode):
    """Notes the kernels that an operation runs and that are not trusted."""

    def __init__(self) -> None:
        super().__init__()
        self.untrusted: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        simple = torch.Tag.pointwise in func.tags or func.is_view
        name = func.overloadpacket.__name__.removesuffix("_")
        if torch.Tag.nondeterministic_seeded in func.tags or not (simple or name in _TRUSTED):
            self.untrusted.append(str(func))
        return func(*args, **(kwargs or {}))
