"""Watching the operations of a forward pass, whether modules or functions call them."""

from collections import deque
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_SQUASHING = ("softmax", "log_softmax", "logsumexp", "sigmoid", "log_sigmoid", "expit")


class LastScores(TorchFunctionMode):
    """Keeps the last few tensors that went into a softmax or came out of a dense layer."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: deque[Tensor] = deque(maxlen=8)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").removeprefix("special_")
        if name in _SQUASHING:
            self.seen.append(args[0] if args else kwargs["input"])
        elif name == "linear":
            self.seen.append(result)
        return result


class Lineage(TorchFunctionMode):
    """Notes the weight matrices and kernels that each tensor was computed from."""

    def __init__(self) -> None:
        super().__init__()
        self._weights = WeakIdKeyDictionary()

    def of(self, tensor: Tensor) -> frozenset[int]:
        if isinstance(tensor, nn.Parameter) and tensor.ndim > 1:
            return frozenset([id(tensor)])
        return self._weights.get(tensor, frozenset())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        weights = frozenset[int]().union(*map(self.of, _tensors((args, kwargs))))
        for tensor in _tensors(args[:1] if result is None else result):  # None: it was in place
            self._weights[tensor] = weights
        return result


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
