"""A trained network, ready to run: its input pipeline, its class count and its identity."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from retta.errors import InputError, first_line, require, require_choice
from retta.losses import logits_of
from retta.models.factories import Trained
from retta.models.inputs import IMAGENET_MEAN, IMAGENET_STD, ImageInput, Normalise, TensorInput
from retta.models.text import Embed, FromEmbeddings, TextInput
from retta.models.weight_files import load_checkpoint, weights_hash
from retta.norms import NORM_LAYERS, suited_layout


@dataclass(frozen=True)
class Classifier:
    network: nn.Module
    input: ImageInput | TextInput | TensorInput
    prepare: nn.Module  # from an encoded batch to the network's input
    trained: nn.Module  # the part of `network` that checkpoints describe
    classes: int
    weights_hash: str
    fixed_layers: Sequence[str] = ()  # never adapted
    assumptions: Sequence[str] = ()  # a sentence for each thing that had to be guessed

    def to(self, device: torch.device) -> None:
        self.network.to(device)
        self.prepare.to(device)
        layout = suited_layout(self.network, device)
        if isinstance(self.prepare, Normalise) and layout is torch.contiguous_format:
            self.network.to(memory_format=layout)
            self.prepare.layout = layout

    def input_settings(self) -> dict[str, Any]:
        if isinstance(self.input, TextInput):
            return {"max_tokens": self.input.max_tokens}
        if isinstance(self.input, TensorInput):
            own = self.input
            return {"shape": list(own.pair.shape[1:]), "mean": own.mean, "std": own.std}
        return asdict(self.input)

    def keep_outputs(self, outputs: Sequence[int]) -> None:
        """Drop the other classes at the head, so that every loss and threshold sees only these."""
        expected = _probe(self.network, self.prepare, self.input)[:, outputs]
        layers = (m for m in self.network.modules() if isinstance(m, nn.Linear))
        heads: list[nn.Module] = [layer for layer in layers if layer.out_features == self.classes]
        for module in heads or [self.network]:
            module.register_forward_hook(partial(_columns, torch.tensor(outputs)))
        require(
            torch.allclose(_probe(self.network, self.prepare, self.input), expected, atol=1e-4),
            "This model mixes its classes after its last dense layer, so it cannot be scored on "
            "a subset of them. Use a model whose head gives the logits.",
        )


def load_classifier(
    factory: Callable[..., Trained | nn.Module],
    checkpoint: Path | None = None,
    normalization: str = "native",
    input: Mapping[str, Any] | None = None,
    example: Tensor | None = None,
) -> Classifier:
    """Build a model by `factory`; `normalization` and then `input` amend its own preprocessing.

    A module is copied, and never changed. With an `example` batch there is no preprocessing.
    """
    require_choice("model.normalization", normalization, ("native", "imagenet"))
    network, own_input = _build(factory, checkpoint)
    identity = weights_hash(network.eval())
    if isinstance(own_input, TextInput):
        wrapped, embed = FromEmbeddings(network).eval(), Embed(network.base_model.embeddings)  # type: ignore
        fixed = [name for name, module in wrapped.named_modules() if module is embed.embeddings]
        classes = _probe(wrapped, embed, own_input).shape[1]
        return Classifier(wrapped, own_input, embed, network, classes, identity, fixed)

    changes = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD} if normalization == "imagenet" else {}
    changes |= {key: value for key, value in (input or {}).items() if value is not None}
    if "size" in changes:
        changes.setdefault("resize", changes["size"])
    images = replace(own_input, **changes)  # type: ignore[arg-type]
    if example is not None:
        is_known = "mean" in changes or not isinstance(factory, nn.Module)
        tensors = TensorInput(example, *[images.mean, images.std] * is_known)
        classes = _probe(network, nn.Identity(), tensors).shape[1]
        return Classifier(network, tensors, nn.Identity(), network, classes, identity)
    network.float()
    normalise = Normalise(images.mean, images.std)
    try:  # channels last is faster, but a model that calls `view` on its features cannot take it
        logits = _probe(network.to(memory_format=torch.channels_last), normalise, images)
    except (InputError, RuntimeError):
        normalise.layout = torch.contiguous_format
        logits = _probe(network.to(memory_format=torch.contiguous_format), normalise, images)
    return Classifier(network, images, normalise, network, logits.shape[1], identity)


def top_layers(network: nn.Module) -> list[str]:
    """The last quarter of the network's stages or blocks and all that follows them.

    That is `layer4` of a ResNet, and blocks 9 to 11 and the final norm of a ViT-B.
    """

    def norms_in(module: nn.Module) -> int:
        return sum(isinstance(part, NORM_LAYERS) for part in module.modules())

    parts = [(name, child) for name, child in network.named_children() if norms_in(child)]
    for position, (name, child) in enumerate(parts):
        if norms_in(child) >= 0.8 * norms_in(network):  # the trunk is in here
            inner = [f"{name}.{layer}" for layer in top_layers(child)]
            return inner + [later for later, _ in parts[position + 1 :]]
    return [name for name, _ in parts[len(parts) - len(parts) // 4 :]]


def _build(factory: Callable[..., Trained | nn.Module], checkpoint: Path | None) -> Trained:
    if isinstance(factory, nn.Module):
        return Trained(copy.deepcopy(factory).cpu(), ImageInput())
    declared = signature(factory)
    if declared.return_annotation is Trained and "checkpoint" in declared.parameters:
        factory = partial(factory, checkpoint=checkpoint)  # ours; a user's may mean something else
    built = factory()
    if isinstance(built, Trained):
        return built
    require(isinstance(built, nn.Module), "model._target_ must return a torch.nn.Module.")
    if checkpoint:
        load_checkpoint(built, checkpoint)
    else:
        require(
            weights_hash(built) == weights_hash(factory()),  # type: ignore[arg-type]
            "model._target_ gives random weights. Give trained ones as model.checkpoint=FILE.",
        )
    return Trained(built.float(), ImageInput())


@torch.no_grad()
def _probe(
    network: nn.Module, prepare: nn.Module, input: ImageInput | TextInput | TensorInput
) -> Tensor:
    try:
        logits = logits_of(network(prepare(input.example())))
    except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError) as error:
        given = "RGB images to one tensor of logits; model.input.size sets their side"
        if isinstance(input, TensorInput):
            given = f"the data's {input.pair.dtype} batches, {list(input.pair.shape)}, to logits"
        raise InputError(
            f"The model gives no logits for a batch of its input: {first_line(error)}. It must "
            f"map {given}."
        ) from error
    require(
        logits.ndim == 2 and logits.shape[1] >= 2,
        f"The model's output for 2 inputs has shape {list(logits.shape)}. It must have one row "
        "per input and one column per class, with at least two classes.",
    )
    require(logits.isfinite().all(), "The model's logits are not finite. Check its weights.")
    return logits


def _columns(outputs: Tensor, module: nn.Module, args: Any, result: Any) -> Tensor:
    logits = logits_of(result)
    return logits.index_select(-1, outputs.to(logits.device, non_blocking=True))
