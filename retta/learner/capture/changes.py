"""Saving how some objects have changed, and making the same changes in another process.

Both processes build the objects alike, and so give each the same number. The changes are JSON and
raw bytes. They name no function, and reading them imports nothing and calls no constructor.
"""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from retta.errors import first_line
from retta.learner.capture.contents import Raw, kind_of_class, objects_in, write_all
from retta.learner.capture.snapshots import (
    Hidden,
    Named,
    Unsaveable,
    contents_of,
    described,
    inner_name,
    walk,
)
from retta.system.hashing import digest

_CHANGES, _BYTES = "objects/changes", "objects/bytes/"
_DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}


class Baseline:
    """Digests of all that some objects hold at first. It copies no tensor."""

    def __init__(
        self,
        roots: Mapping[str, Any],
        apart: Sequence[object],
        beside: Callable[[Any], Iterable[Named]] = lambda _: (),
    ) -> None:
        found = list(walk(roots, apart, beside))
        self.named = [(name, thing) for name, thing, _ in found]
        self._apart = apart
        encoder = self._encoder()
        self._first = [json.dumps(encoder.encode(contents)) for *_, contents in found]

    def changed_names(self) -> list[str]:
        encoder, pairs = self._encoder(), zip(self.named, self._first, strict=True)
        return [
            name
            for (name, thing), first in pairs
            if json.dumps(encoder.encode(contents_of(thing))) != first
        ]

    def changes(self, device: torch.device) -> dict[str, Tensor]:
        """Return the changes as tensors. Many are the objects' own memory, and no copies.

        Raises:
            Unsaveable: if they might not be all.
        """
        encoder, queue = self._encoder(), list(self.named)
        changed, made = {}, []
        data: dict[str, Tensor] = {}
        for number, (name, thing) in enumerate(queue):
            contents, known = contents_of(thing), len(encoder.things)
            encoded = encoder.encode(contents)
            raws, encoder.raws = encoder.raws, {}
            is_new = number >= len(self._first)
            if isinstance(contents, Hidden) and contents.digest is None:
                raise Unsaveable(f"{described(name, thing)} hides its state")
            if not is_new and json.dumps(encoded) == self._first[number]:
                continue
            _require_saveable(name, thing, contents, is_new)
            if is_new:
                is_on_host = getattr(thing, "device", None) == torch.device("cpu")
                made.append([encoder.encode_class(type(thing)), is_on_host])
            changed[number] = encoded
            data |= {_BYTES + key: raw.data for key, raw in raws.items()}
            labels = {id(part): label for label, part in objects_in(contents)}
            queue += [(inner_name(name, labels[id(new)]), new) for new in encoder.things[known:]]
        check = self._check(changed, device)
        text = json.dumps({"check": check, "made": made, "changed": list(changed.items())})
        return data | {_CHANGES: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}

    def apply(self, changes: Mapping[str, Tensor], device: torch.device) -> None:
        """Make these changes to objects that are still as they were at first.

        Raises:
            Unsaveable: if the changes do not fit. The objects are then of no more use.
        """
        if _CHANGES not in changes:
            raise Unsaveable("the checkpoint holds only the learner's state")
        saved = json.loads(changes[_CHANGES].numpy().tobytes())
        changed = dict(saved["changed"])
        if saved["check"] != self._check(changed, device):
            raise Unsaveable("the method was not built just as it was for the checkpoint")
        decoder = _Decoder(self._encoder().things, changes)
        try:
            for cls, is_on_host in saved["made"]:
                decoder.add_blank(cls, torch.device("cpu") if is_on_host else device)
            things = decoder.things[len(self._apart) :]
            write_all([(things[n], decoder.decode(contents)) for n, contents in changed.items()])
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise Unsaveable(f"the checkpoint does not fit: {first_line(error)}") from error

    def _encoder(self) -> "_Encoder":
        return _Encoder([*self._apart, *(thing for _, thing in self.named)])

    def _check(self, changed: Mapping[int, Any], device: torch.device) -> str:
        """Digest what the changes take for given: the objects, and the bytes that are left out."""
        kinds = [type(thing).__qualname__ for _, thing in self.named]
        left_out = [
            self._first[number]
            for number, (_, thing) in enumerate(self.named)
            if number not in changed and isinstance(thing, UntypedStorage | np.ndarray)
        ]
        return digest([device.type, kinds, left_out])


def _require_saveable(name: str, thing: object, contents: Any, is_new: bool) -> None:
    if isinstance(contents, Hidden):
        raise Unsaveable(f"{described(name, thing)} hides its state")
    kind = kind_of_class(type(thing))  # type: ignore[arg-type]
    if is_new and not (kind and kind.blank):
        raise Unsaveable(f"{described(name, thing)} was made during a step")
    if isinstance(thing, Tensor) and _can_take_gradient(thing):
        raise Unsaveable(f"{name} keeps its graph from step to step; detach it if it need not")


def _can_take_gradient(tensor: Tensor) -> bool:
    """Return whether a tensor has a graph that no backward pass has used up."""
    nodes: list[Any] = [tensor.grad_fn] if tensor.grad_fn else []
    seen = set(nodes)
    for node in nodes:
        try:
            for attribute in dir(node):
                if attribute.startswith("_saved_"):
                    getattr(node, attribute)
        except RuntimeError:
            return False
        earlier = {other for other, _ in node.next_functions if other is not None} - seen
        seen |= earlier
        nodes += earlier
    return bool(nodes)


class _Encoder:
    """Turns contents into JSON's values, in which an object is its number."""

    def __init__(self, things: list[Any]) -> None:
        self.things = things  # it gains those that it has not met before
        self.raws: dict[str, Raw] = {}  # by their digests
        self._numbers = {id(thing): number for number, thing in enumerate(things)}

    def encode(self, value: Any) -> Any:
        match value:
            case np.number() | np.bool_():
                return {"scalar": [value.dtype.str, value.tobytes().hex()]}
            case None | bool() | int() | float() | str():
                return value
            case tuple():
                parts = [self.encode(part) for part in value]
                is_plain = type(value) in (tuple, Hidden)
                return parts if is_plain else {"tuple": [self.encode_class(type(value)), parts]}
            case bytes():
                return {"bytes": value.hex()}
            case torch.dtype():
                return {"dtype": str(value)}
            case torch.device():
                return {"device": str(value)}
            case Raw():
                key = hashlib.sha256(value.data.cpu().numpy().data).hexdigest()
                self.raws[key] = value
                return {"raw": key}
            case type():
                return self.encode_class(value)
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.things)
            self.things.append(value)
        return {"object": self._numbers[id(value)]}

    def encode_class(self, cls: type) -> Any:
        return {"class": [cls.__module__, cls.__qualname__]}


class _Decoder:
    def __init__(self, things: list[Any], data: Mapping[str, Tensor]) -> None:
        self.things, self._data = things, data
        classes = (thing if isinstance(thing, type) else type(thing) for thing in things)
        self._classes = {(cls.__module__, cls.__qualname__): cls for cls in classes}

    def add_blank(self, encoded_class: Any, device: torch.device) -> None:
        cls = self.decode(encoded_class)
        kind = kind_of_class(cls)
        if not (kind and kind.blank):
            raise TypeError(f"no {cls.__name__} can be made")
        self.things.append(kind.blank(cls, device))

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self.decode, value))
            case {"object": number}:
                return self.things[number]
            case {"raw": key}:
                return Raw(self._data[_BYTES + key])
            case {"scalar": [dtype, text]}:
                return np.frombuffer(bytes.fromhex(text), dtype)[0]
            case {"tuple": [encoded_class, parts]}:
                cls, items = self.decode(encoded_class), self.decode(parts)
                return torch.Size(items) if cls is torch.Size else tuple.__new__(cls, items)
            case {"bytes": text}:
                return bytes.fromhex(text)
            case {"dtype": name}:
                return _DTYPES[name]
            case {"device": name}:
                return torch.device(name)
            case {"class": [module, name]}:
                return self._class(module, name)
        return value

    def _class(self, module: str, name: str) -> type:
        """Find a class among those of the objects, or in a module that is imported already."""
        if (module, name) in self._classes:
            return self._classes[module, name]
        found = reduce(getattr, name.split("."), sys.modules[module])
        if not (isinstance(found, type) and (found in (int, float) or _holds_data(found))):
            raise TypeError(f"{name} is no class of data")
        return found


def _holds_data(cls: type) -> bool:
    kind = kind_of_class(cls)
    return issubclass(cls, tuple) or bool(kind and kind.blank)
