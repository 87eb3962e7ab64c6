"""A trained network, ready to run: its input pipeline, its class count and its identity."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from retta.errors import InputError, first_line, require, require_choice
from retta.learner.losses import logits_of
from retta.learner.norms import NORM_LAYERS, suited_layout
from retta.learner.outputs import Logits
from retta.learner.wrappers import drop_compiled_forwards, unwrapped
from retta.models.factories import Trained
from retta.models.guessing import input_assumptions, inputs_to_try, stated
from retta.models.inputs import ImageInput, Normalise, TensorInput
from retta.models.text import Embed, FromEmbeddings, TextInput
from retta.models.weight_files import load_checkpoint, weights_hash
from retta.models.zero_shot import ZeroShot


@dataclass(frozen=True)
class Classifier:
    network: nn.Module  # from a prepared batch to its logits
    input: ImageInput | TextInput | TensorInput
    prepare: nn.Module  # from an encoded batch to the network's input
    trained: nn.Module  # the part of `network` that checkpoints describe
    classes: int
    weights_hash: str
    fixed_layers: Sequence[str] = ()  # never adapted
    assumptions: Sequence[str] = ()  # a sentence for each thing that had to be guessed
    reading: str | None = None  # how its output is read, unless that is plain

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

    def output_settings(self) -> dict[str, str]:
        """What decides its logits beside the weights and the input. Mostly nothing does."""
        own = self.zero_shot.settings if self.zero_shot else {}
        return own | ({"reading": self.reading} if self.reading else {})

    def input_settings(self) -> dict[str, Any]:
        if isinstance(self.input, TextInput):
            return {"max_tokens": self.input.max_tokens}
        if isinstance(self.input, TensorInput):
            own = self.input
            return {"shape": list(own.pair.shape[1:]), "mean": own.mean, "std": own.std}
        fields = asdict(self.input) | dict(zip(("mean", "std"), self.input.scales(), strict=True))
        return {key: value for key, value in fields.items() if (key, value) != ("channels", 3)}

    def keep_outputs(self, outputs: Sequence[int]) -> None:
        """Drop the other classes at the head, so that every loss and threshold sees only these."""
        if self.zero_shot:
            self.zero_shot.keep_classes(outputs)
            return
        expected = _probe(self.network, self.prepare, self.input)[:, outputs]
        layers = (m for m in self.network.modules() if isinstance(m, nn.Linear))
        heads: list[nn.Module] = [layer for layer in layers if layer.out_features == self.classes]
        keep = partial(_columns, torch.tensor(outputs))
        hooks = [head.register_forward_hook(keep) for head in heads]
        with suppress(InputError):
            kept = _probe(self.network, self.prepare, self.input)
            if kept.shape == expected.shape and torch.allclose(kept, expected, atol=1e-4):
                return
        for hook in hooks:  # those layers do not give the logits as they are
            hook.remove()
        self.network.register_forward_hook(keep)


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
    require(checkpoint or not checkpoint_part, "model.checkpoint_part needs model.checkpoint=FILE.")
    factory = partial(factory, class_names=class_names) if class_names else factory
    built, own, said = _build(factory, checkpoint, checkpoint_part)
    network = unwrapped(built.eval())
    trained = network.clip if isinstance(network, ZeroShot) else network
    identity = weights_hash(trained if isinstance(network, ZeroShot) else built)
    drop_compiled_forwards(network)
    if isinstance(own, TextInput):
        wrapped, embed = FromEmbeddings(network).eval(), Embed(network.base_model.embeddings)  # type: ignore
        fixed = [name for name, module in wrapped.named_modules() if module is embed.embeddings]
        classes = _probe(Logits(wrapped, output), embed, own).shape[1]
        return Classifier(wrapped, own, embed, network, classes, identity, fixed)

    logits, given, said = Logits(network, output).eval(), stated(normalization, input), list(said)
    require(
        identity != weights_hash(nn.Identity()) or not isinstance(network, torch.jit.ScriptModule),
        "This TorchScript model is frozen, so its weights cannot be read. Give it unfrozen.",
    )
    inputs: ImageInput | TensorInput
    if example is None:
        network.float()
        inputs, prepare, classes = _first_to_run(
            logits, inputs_to_try(network, own, given, image_side)
        )
        if own is None or (checkpoint and checkpoint.is_file()):
            said += input_assumptions(network, inputs, own, given, image_side)
        if inputs.channels == 1:
            said.append("The model takes one channel, so images are turned grey.")
    else:
        if example.itemsize >= 4 and any(p.itemsize < 4 for p in network.parameters()):
            network.float()
            said.append("The model is in half precision and the data is not, so it runs in fp32.")
        given["channels"] = 1 if example.ndim == 4 and example.shape[1] == 1 else 3
        images = replace(own or ImageInput(), **given)
        is_known = "mean" in given or own is not None or not isinstance(factory, nn.Module)
        inputs, prepare = TensorInput(example, *images.scales() * is_known), nn.Identity()
        classes = _probe(logits, prepare, inputs).shape[1]
    said += logits.assumptions
    ready = network if logits.is_plain else logits
    return Classifier(ready, inputs, prepare, trained, classes, identity, (), said, logits.reading)


def top_layers(network: nn.Module) -> list[str]:
    """The last quarter of the network's stages or blocks and all that follows them.

    That is `layer4` of a ResNet, and blocks 9 to 11 and the final norm of a ViT-B.
    """

    def norms_in(*modules: nn.Module) -> int:
        layers = {part for module in modules for part in module.modules()}
        return sum(isinstance(layer, NORM_LAYERS) for layer in layers)

    parts: list[tuple[str, nn.Module]] = []
    for name, child in network.named_children():
        earlier = [part for _, part in parts]
        if norms_in(*earlier, child) > norms_in(*earlier):  # a trunk may have a second name
            parts.append((name, child))
    for position, (name, child) in enumerate(parts):
        if norms_in(child) >= 0.8 * norms_in(network):  # the trunk is in here
            inner = [f"{name}.{layer}" for layer in top_layers(child)]
            return inner + [later for later, _ in parts[position + 1 :]]
    return [name for name, _ in parts[len(parts) - len(parts) // 4 :]]


def _build(
    factory: Callable[..., Trained | nn.Module], checkpoint: Path | None, part: str | None
) -> tuple[nn.Module, ImageInput | TextInput | None, Sequence[str]]:
    """The network, the input that it states if any, and what was assumed in loading it."""
    if isinstance(factory, nn.Module):
        live = _copied(unwrapped(factory)).cpu()
        return live, live.input if isinstance(live, ZeroShot) else None, ()
    declared = signature(factory)
    if declared.return_annotation is Trained:  # ours; a user's `checkpoint` may mean something else
        offers = {"checkpoint": checkpoint, "checkpoint_part": part}
        factory = partial(factory, **{k: v for k, v in offers.items() if k in declared.parameters})
    built = factory()
    if isinstance(built, Trained):
        return built
    require(isinstance(built, nn.Module), "model._target_ must return a torch.nn.Module.")
    if not checkpoint:
        require(
            weights_hash(built) == weights_hash(factory()),  # type: ignore[arg-type]
            "model._target_ gives random weights. Give trained ones as model.checkpoint=FILE.",
        )
    said = load_checkpoint(built, checkpoint, part) if checkpoint else []
    return built.float().cpu(), None, said


@torch.no_grad()
def _copied(model: nn.Module) -> nn.Module:
    """`weight_norm` leaves a computed weight on its layer, which `deepcopy` would refuse."""
    values = (value for module in model.modules() for value in vars(module).values())
    computed = (value for value in values if isinstance(value, Tensor) and not value.is_leaf)
    return copy.deepcopy(model, {id(value): value.detach().clone() for value in computed})


def _first_to_run(
    logits: Logits, candidates: Iterable[ImageInput]
) -> tuple[ImageInput, nn.Module, int]:
    """The first input that the model takes, its preparation, and the number of classes."""
    failures = []
    for images in candidates:
        # Channels last is faster, but a model that calls `view` on its features cannot take it.
        for layout in (torch.channels_last, torch.contiguous_format):
            normalise = Normalise(*images.scales())
            normalise.layout = layout
            with suppress(RuntimeError):  # a model with 3-D kernels has no such layout
                logits.to(memory_format=layout)
            try:
                return images, normalise, _probe(logits, normalise, images).shape[1]
            except _CannotRun as failure:
                failures.append(failure)
    raise failures[1]


class _CannotRun(InputError):
    """The model raised an error on this input, and might take another."""


@torch.no_grad()
def _probe(
    network: nn.Module, prepare: nn.Module, input: ImageInput | TextInput | TensorInput
) -> Tensor:
    try:
        logits = network(prepare(input.example()))
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(
            f"The model cannot be called: {first_line(error)}. Give it a forward method that "
            "returns the logits."
        ) from error
    except Exception as error:  # a user's model can raise anything
        given = "a batch of text"
        if isinstance(input, ImageInput):
            given = f"RGB or grey images of {input.size} pixels; model.input.size sets their side"
        elif isinstance(input, TensorInput):
            given = f"the data's {input.pair.dtype} batches, {list(input.pair.shape)}"
        raise _CannotRun(
            f"The model gives no logits for a batch of its input: {first_line(error)}. It must "
            f"take {given}."
        ) from error
    if len(logits) != 2:  # `view(-1, n)` turns a wrong size into more rows
        raise _CannotRun(
            f"The model's output for 2 inputs has shape {list(logits.shape)}. It must have one "
            "row per input and one column per class. Check model.input.size."
        )
    require(logits.isfinite().all(), "The model's logits are not finite. Check its weights.")
    return logits


def _columns(outputs: Tensor, module: nn.Module, args: Any, result: Any) -> Tensor:
    logits = logits_of(result)
    return logits.index_select(-1, outputs.to(logits.device, non_blocking=True))
