"""A trained network, ready to run: its input pipeline, its classes and its identity."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from retta.errors import InputError, first_line, require, require_choice
from retta.learner.norms import has_library_norms, suited_layout, thaw
from retta.learner.outputs import Logits, keep_columns
from retta.learner.wrappers import copied, drop_compiled_forwards, unwrapped
from retta.models.factories import Trained, as_stated
from retta.models.inputs import ImageInput, Normalise, TensorInput, assumed_input, inputs_to_try
from retta.models.text import Embed, FromEmbeddings, TextInput
from retta.models.weight_files import load_checkpoint, weights_hash
from retta.models.zero_shot import ZeroShot

Input = ImageInput | TextInput | TensorInput
_Feed = tuple[Input, nn.Module, list[str]]  # an input, its preparation, and what was assumed


@dataclass(frozen=True)
class Classifier:
    network: nn.Module  # from a prepared batch to its logits
    input: Input
    prepare: nn.Module  # from an encoded batch to the network's input
    trained: nn.Module  # the part of `network` that checkpoints describe
    classes: int
    weights_hash: str
    class_names: tuple[str, ...] = ()  # of its outputs, if the model states them
    fixed_layers: Sequence[str] = ()  # never adapted
    assumptions: Sequence[str] = ()  # a sentence for each thing that had to be guessed
    design: Mapping[str, Any] = field(default_factory=dict)  # how it is built and read, if unusual

    def to(self, device: torch.device) -> None:
        self.network.to(device)
        self.prepare.to(device)
        layout = suited_layout(self.network, device)
        if isinstance(self.prepare, Normalise) and layout is torch.contiguous_format:
            self.network.to(memory_format=layout)
            self.prepare.layout = layout

    @property
    def zero_shot(self) -> ZeroShot | None:
        return next((part for part in self.network.modules() if isinstance(part, ZeroShot)), None)

    def output_settings(self) -> dict[str, Any]:
        """Return what decides its results beside the weights and the input. Mostly nothing does."""
        return (self.zero_shot.settings if self.zero_shot else {}) | dict(self.design)

    def input_settings(self) -> dict[str, Any]:
        return self.input.settings()

    def keep_outputs(self, outputs: Sequence[int]) -> None:
        """Drop the other classes at the head, so that every loss and threshold sees only these."""
        if self.zero_shot:
            self.zero_shot.keep_classes(outputs)
        else:
            keep_columns(self.network, self.prepare(self.input.example()), outputs)


def load_classifier(
    factory: Callable[..., Trained | nn.Module],
    checkpoint: Path | None = None,
    normalization: str = "native",
    input: Mapping[str, Any] | None = None,
    example: Tensor | None = None,
    image_side: int | None = None,
    output: str | int | None = None,
    checkpoint_part: str | None = None,
    class_names: Sequence[str] | None = None,
) -> Classifier:
    """Build a model by `factory`; `normalization` and then `input` amend its own preprocessing.

    A module is copied, and never changed. With an `example` batch there is no preprocessing.
    `image_side` is that of the data, for a model that states no size, and `class_names` are the
    data's, for a factory that asks for them.
    """
    require_choice("model.normalization", normalization, ("native", "imagenet"))
    is_file = checkpoint and not checkpoint.is_dir()
    require(is_file or not checkpoint_part, "model.checkpoint_part needs model.checkpoint=FILE.")
    given = {key: value for key, value in (input or {}).items() if value is not None}
    if normalization == "imagenet":
        given = {"mean": ImageInput.mean, "std": ImageInput.std} | given
    factory = partial(factory, class_names=class_names) if class_names else factory
    built = _build(factory, checkpoint, checkpoint_part)
    model = unwrapped(built.network.eval())
    trained = model.clip if isinstance(model, ZeroShot) else model
    identity = weights_hash(trained if isinstance(model, ZeroShot) else built.network)
    require(
        identity != weights_hash(nn.Identity()) or not isinstance(model, torch.jit.ScriptModule),
        "This TorchScript model is frozen, so its weights cannot be read. Give it unfrozen.",
    )
    design = {**built.built_with, "norms": "library" if has_library_norms(model) else None}
    drop_compiled_forwards(model)
    thaw(model)
    logits = Logits(FromEmbeddings(model) if isinstance(built.input, TextInput) else model, output)
    network = logits.eval().get_submodule("module")
    feed: _Feed
    if isinstance(built.input, TextInput):
        feed = built.input, Embed(model.get_submodule("base_model.embeddings")), []
    elif example is None:
        feed = _image_feed(logits, built, given, image_side)
    else:
        feed = _tensor_feed(logits, built, given, example, isinstance(factory, nn.Module))
    inputs, prepare, notes = feed
    classes = _probe(logits, prepare, inputs).shape[1]
    return Classifier(
        *(network if logits.is_plain else logits, inputs, prepare, trained, classes, identity),
        class_names=tuple(built.class_names) if len(built.class_names) == classes else (),
        fixed_layers=[name for name, m in network.named_modules() if m in prepare.children()],
        assumptions=[*built.assumptions, *notes, *logits.assumptions],
        design={key: v for key, v in (design | {"reading": logits.reading}).items() if v},
    )


def _build(factory: Callable[..., Any], checkpoint: Path | None, part: str | None) -> Trained:
    if isinstance(factory, nn.Module):
        live = copied(unwrapped(factory)).cpu()
        if isinstance(live, ZeroShot):
            return Trained(live, live.input)
        return replace(as_stated(live), input_is_assumed=True)
    if hasattr(getattr(factory, "func", factory), "loads_checkpoint"):
        return factory(checkpoint=checkpoint, checkpoint_part=part)
    built = factory()
    if isinstance(built, Trained):
        return built
    require(isinstance(built, nn.Module), "model._target_ must return a torch.nn.Module.")
    require(
        checkpoint or weights_hash(built) == weights_hash(factory()),
        "model._target_ gives random weights. Give trained ones as model.checkpoint=FILE.",
    )
    notes = load_checkpoint(built, checkpoint, part) if checkpoint else []
    stated = as_stated(built.float().cpu())
    return replace(stated, assumptions=[*stated.assumptions, *notes], input_is_assumed=True)


def _image_feed(logits: Logits, built: Trained, given: dict[str, Any], side: int | None) -> _Feed:
    """Find the first of the likely inputs that the model takes."""
    assert not isinstance(built.input, TextInput)
    model, failures = built.network.float(), []
    for images in inputs_to_try(model, built.input, given, side):
        # Channels last is faster, but a model that calls `view` on its features cannot take it.
        for layout in (torch.channels_last, torch.contiguous_format):
            normalise = Normalise(*images.scales(), images.bgr)
            normalise.layout = layout
            with suppress(RuntimeError):  # a model with 3-D kernels has no such layout
                logits.to(memory_format=layout)
            try:
                _probe(logits, normalise, images)
            except _CannotRun as failure:
                failures.append(failure)
                continue
            notes: list[str] = []
            if built.input_is_assumed:
                notes += assumed_input(model, images, bool(built.input), given, side or 0)
            if images.channels == 1:
                notes.append("The model takes one channel, so images are turned grey.")
            return images, normalise, notes
    raise failures[1]


def _tensor_feed(
    logits: Logits, built: Trained, given: dict[str, Any], example: Tensor, is_live: bool
) -> _Feed:
    """Pass tensors on as they are. How they were normalised is unknown for a user's module."""
    notes = []
    if example.itemsize >= 4 and any(weight.itemsize < 4 for weight in logits.parameters()):
        logits.float()
        notes.append("The model is in half precision and the data is not, so it runs in fp32.")
    if is_live and built.input_is_assumed and "mean" not in given:
        return TensorInput(example), nn.Identity(), notes
    images = built.input if isinstance(built.input, ImageInput) else ImageInput()
    channels = 1 if example.ndim == 4 and example.shape[1] == 1 else 3
    scales = images.amended(**given | {"channels": channels}).scales()
    return TensorInput(example, *scales), nn.Identity(), notes


class _CannotRun(InputError):
    """The model raised an error on this input, and might take another."""


@torch.no_grad()
def _probe(network: nn.Module, prepare: nn.Module, input: Input) -> Tensor:
    try:
        logits = network(prepare(input.example()))
    except InputError:
        raise
    except Exception as error:  # a user's model can raise anything
        given = f"{input.example().dtype} batches like {list(input.example().shape)}"
        if isinstance(input, ImageInput):
            given = f"RGB or grey images of {input.size} pixels; model.input.size sets their side"
        raise _CannotRun(
            f"The model gives no logits for its input: {first_line(error)}. Give it a forward "
            f"method that takes {given}."
        ) from error
    if len(logits) != 2:  # `view(-1, n)` turns a wrong size into more rows
        raise _CannotRun(f"The model makes {len(logits)} rows of 2 inputs. Check model.input.size.")
    require(logits.isfinite().all(), "The model's logits are not finite. Check its weights.")
    return logits
