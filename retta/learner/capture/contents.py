"""Reading and writing what one Python object holds, whatever its class.

The contents of an object are nested tuples of plain values, of raw bytes and of other objects.
A tensor holds its storage, so views and shared weights need no rule of their own.
"""

import json
import random
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn

PLAIN = (type(None), bool, int, float, str, bytes, np.number, np.bool_, torch.dtype, torch.device)
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
_CONTAINER_MODULES = ("builtins", "collections", "argparse", "types")


@dataclass(frozen=True, eq=False)
class Raw:
    """Bytes, as a flat tensor. They may be an object's own memory."""

    data: Tensor


@dataclass(frozen=True, eq=False)
class Slot:
    """One name in a namespace, such as a global or one attribute of an object."""

    namespace: dict[str, Any]
    name: str


class Kind(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object] | None = None  # None if its contents never change
    blank: Callable[[type, torch.device], Any] | None = None  # None if no new one can be made


def kind_of(thing: object) -> Kind | None:
    """Return how to read and write it, or None if its state is out of sight."""
    if isinstance(thing, Tensor) and (thing.layout != torch.strided or thing.is_quantized):
        return None
    if isinstance(thing, np.ndarray) and thing.dtype.kind not in "biufc":
        return None
    if isinstance(thing, set) and any(objects_in(tuple(thing))):
        return None  # its order would differ in the next process
    return kind_of_class(type(thing))  # type: ignore[arg-type]


@cache
def kind_of_class(cls: type) -> Kind | None:
    if cls in _KINDS:
        return _KINDS[cls]
    if issubclass(cls, type | ModuleType | Enum):
        return _CONSTANT
    package = cls.__module__.partition(".")[0]
    if package in sys.stdlib_module_names and package not in _CONTAINER_MODULES:
        return None  # a logger, a path or a file
    native = next(base for base in cls.__mro__ if _is_native(base))
    return _with_attributes(cls, native) if native in _ITEMS else None


def objects_in(contents: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the objects among the contents, each with the name that stands before it, if any."""
    if isinstance(contents, tuple):
        if len(contents) == 2 and isinstance(contents[0], str):
            label = contents[0]
        for part in contents:
            yield from objects_in(part, label)
    elif not isinstance(contents, (*PLAIN, Raw)):
        yield label, contents


@torch.inference_mode(False)
def write_all(pairs: list[tuple[Any, Any]]) -> None:
    """Give each object its contents. A tensor needs its storage first, and its gradient's shape."""

    def turn(pair: tuple[Any, Any]) -> int:
        thing, contents = pair
        if isinstance(thing, UntypedStorage):
            return 0
        return 1 if isinstance(thing, Tensor) and contents[-1] is None else 2

    for thing, contents in sorted(pairs, key=turn):
        kind = kind_of_class(type(thing))  # type: ignore[arg-type]
        if kind and kind.write:
            kind.write(thing, contents)


# Tensors, arrays and random generators


def _bytes_of(storage: UntypedStorage) -> Tensor:
    if storage.device.type == "meta":  # on which passes are counted, without values
        return torch.empty(0, dtype=torch.uint8)
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _write_storage(storage: UntypedStorage, raw: Raw) -> None:
    if storage.nbytes() != len(raw.data):
        storage.resize_(len(raw.data))
    _bytes_of(storage).copy_(raw.data)


def _read_tensor(tensor: Tensor) -> Any:
    view = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    learns = tensor.is_leaf and tensor.requires_grad
    gradient = tensor.grad if tensor.is_leaf else None
    attributes = tuple(vars(tensor).items())
    storage = tensor.untyped_storage()
    return storage, tensor.dtype, view, tensor.is_leaf, learns, attributes, gradient


def _write_tensor(tensor: Tensor, contents: Any) -> None:
    storage, dtype, view, _, learns, attributes, gradient = contents
    if not tensor.is_leaf:
        tensor.detach_()
    tensor.grad = None
    tensor.data = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *view)
    tensor.requires_grad_(learns)
    tensor.grad = gradient
    vars(tensor).clear()
    vars(tensor).update(attributes)


def _read_array(array: Any) -> Any:
    data = np.frombuffer(array.tobytes(), np.uint8).copy()
    return array.dtype.str, array.shape, Raw(torch.from_numpy(data))


def _write_array(array: Any, contents: Any) -> None:
    dtype, shape, raw = contents
    values = np.frombuffer(raw.data.numpy().tobytes(), dtype).reshape(shape)
    if (array.shape, array.dtype) != (values.shape, values.dtype):
        array.__setstate__((1, shape, values.dtype, False, values.tobytes()))
    elif array.flags.writeable:
        array[...] = values


def _as_text(state: Any) -> str:
    return json.dumps(state, default=np.ndarray.tolist)


# Containers and instances


def _read_items(mapping: dict[Any, Any]) -> Any:
    native = OrderedDict if isinstance(mapping, OrderedDict) else dict
    factory = mapping.default_factory if isinstance(mapping, defaultdict) else None
    return factory, tuple(native.items(mapping))


def _write_items(mapping: dict[Any, Any], contents: Any) -> None:
    native: Any = OrderedDict if isinstance(mapping, OrderedDict) else dict
    factory, items = contents
    native.clear(mapping)
    for key, value in items:
        native.__setitem__(mapping, key, value)
    if isinstance(mapping, defaultdict):
        mapping.default_factory = factory


_NO_ITEMS = Kind(lambda _: (), lambda *_: None)
_MAPPING = Kind(_read_items, _write_items)
_ITEMS: dict[type, Kind] = {
    object: _NO_ITEMS,
    SimpleNamespace: _NO_ITEMS,
    dict: _MAPPING,
    OrderedDict: _MAPPING,
    defaultdict: _MAPPING,
    list: Kind(lambda items: tuple(list.__iter__(items)), list.__init__),
    set: Kind(lambda items: tuple(sorted(items, key=repr)), set.__init__),
    deque: Kind(lambda q: (tuple(q), q.maxlen), lambda q, contents: deque.__init__(q, *contents)),
}


def _with_attributes(cls: type, native: Any) -> Kind:
    """Return the kind of a class that adds attributes to an `object` or to a container."""
    items = _ITEMS[native]
    members = (each for base in cls.__mro__ if not _is_native(base) for each in vars(base).values())
    slots = {each.__name__: each for each in members if isinstance(each, MemberDescriptorType)}

    def read(thing: object) -> Any:
        attributes = tuple(vars(thing).items()) if cls.__dictoffset__ else ()
        filled = tuple((name, getattr(thing, name)) for name in slots if hasattr(thing, name))
        return items.read(thing), attributes, filled

    def write(thing: object, contents: Any) -> None:
        held, attributes, filled = contents
        assert items.write
        items.write(thing, held)
        if cls.__dictoffset__:
            vars(thing).clear()
            vars(thing).update(attributes)
        for name, value in filled:
            slots[name].__set__(thing, value)

    # No file may make an object that acts when it is dropped.
    blank = None if hasattr(cls, "__del__") else lambda cls, _: native.__new__(cls)
    return Kind(read, write, blank)


def _is_native(cls: type) -> bool:
    makes_itself = isinstance(vars(cls).get("__new__"), BuiltinFunctionType)
    return makes_itself or bool(cls.__flags__ & _IMMUTABLE_TYPE)


# Functions and names


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the values that a function closes over, by name, of those that have one yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: value for name, cell in cells for value in _read_cell(cell)}


def _read_cell(cell: CellType) -> Any:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _write_cell(cell: CellType, contents: Any) -> None:
    if contents:
        (cell.cell_contents,) = contents
    elif _read_cell(cell):
        del cell.cell_contents


def _read_function(function: FunctionType) -> Any:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return tuple(cells), function.__defaults__, function.__kwdefaults__, vars(function)


def _read_slot(slot: Slot) -> Any:
    return (slot.namespace[slot.name],) if slot.name in slot.namespace else ()


def _write_slot(slot: Slot, contents: Any) -> None:
    (slot.namespace[slot.name],) = contents


_CONSTANT = Kind(lambda _: ())
_TENSOR = Kind(_read_tensor, _write_tensor, lambda cls, _: torch.empty(0))
_KINDS: dict[type, Kind] = {
    Tensor: _TENSOR,
    nn.Parameter: _TENSOR._replace(blank=lambda cls, _: cls(torch.empty(0), requires_grad=False)),
    UntypedStorage: Kind(
        lambda storage: Raw(_bytes_of(storage)),
        _write_storage,
        lambda cls, device: cls(0, device=device),
    ),
    np.ndarray: Kind(_read_array, _write_array, lambda *_: np.empty(0)),
    torch.Generator: Kind(
        lambda generator: Raw(generator.get_state()),
        lambda generator, raw: generator.set_state(raw.data.clone()),
        lambda cls, device: cls(device),
    ),
    np.random.Generator: Kind(
        lambda rng: _as_text(rng.bit_generator.state),
        lambda rng, text: setattr(rng.bit_generator, "state", json.loads(text)),
        lambda *_: np.random.default_rng(),
    ),
    np.random.RandomState: Kind(
        lambda rng: _as_text(rng.get_state(legacy=False)),
        lambda rng, text: rng.set_state(json.loads(text)),
        lambda cls, _: cls(),
    ),
    random.Random: Kind(random.Random.getstate, random.Random.setstate, lambda cls, _: cls()),
    Slot: Kind(_read_slot, _write_slot),
    CellType: Kind(_read_cell, _write_cell),
    FunctionType: Kind(_read_function),
    MethodType: Kind(lambda method: (method.__self__, method.__func__)),
    BuiltinFunctionType: Kind(lambda function: (function.__self__,)),
    partial: Kind(lambda call: (call.func, call.args, call.keywords)),
    weakref.ref: Kind(lambda reference: (reference(),)),
}
