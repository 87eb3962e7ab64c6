"""A CLIP model of open_clip's as an ordinary classifier of named classes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retta.errors import require
from retta.models.inputs import ImageInput
from retta.models.publishers import open_clip_input
from retta.models.templates import PLACE, import_open_clip, templates_from, templates_label
from retta.system.hashing import digest

_PROMPTS_PER_PASS = 256


class ZeroShot(nn.Module):
    """The image tower, and a fixed head with a row s·T for each class's text.

    The text tower is no submodule, so methods adapt only the image tower.

    Args:
        clip: as `open_clip.create_model` returns it. Its image tower is used, and not copied.
        class_names: in words.
        templates: "single", "ensemble7", "ensemble80", a sentence with {} for the name, a list of
            those, or a file of them.
        tokenizer: by default OpenAI's.
        text_features: T, if it is known already.
    """

    clip: Any

    def __init__(
        self,
        clip: Any,
        class_names: Sequence[str],
        templates: str | Sequence[str] = "single",
        tokenizer: Callable[[list[str]], Tensor] | None = None,
        text_features: Tensor | None = None,
    ) -> None:
        super().__init__()
        is_clip = hasattr(clip, "visual") and hasattr(clip, "encode_text")
        require(is_clip, f"ZeroShot takes a model of open_clip's, not a {type(clip).__name__}.")
        are_several = not isinstance(class_names, str) and len(class_names) > 1
        require(are_several, "Give ZeroShot a list of two or more class names.")
        vars(self)["clip"], self.visual = clip.eval(), clip.visual
        self.class_names, self.templates = list(class_names), templates_from(templates)
        self.tokenizer = tokenizer or import_open_clip().tokenize
        for module in list(self.visual.modules()):
            for name, child in module.named_children():
                if type(child).__name__ == "QuickGELU":
                    setattr(module, name, QuickGELU())
        with torch.no_grad():
            features = self._ensemble() if text_features is None else text_features
            self.head = _Head(features, clip.logit_scale.exp(), getattr(clip, "logit_bias", None))

    def forward(self, images: Tensor) -> Tensor:
        features, exact = self.visual(images), self.head.weight.dtype
        width = features.shape[1]  # rms_norm has a rule for jets, and F.normalize has none
        is_exact = features.dtype == exact  # in bf16, logits near 60 would round to steps of 0.25
        with nullcontext() if is_exact else torch.autocast(features.device.type, enabled=False):
            return self.head(F.rms_norm(features.to(exact), [width], eps=1e-24) * width**-0.5)

    @property
    def settings(self) -> dict[str, str]:
        """Return what decides its logits, beside the weights."""
        usual = self.class_names == list(import_open_clip().IMAGENET_CLASSNAMES)
        return {
            "class_names": "imagenet" if usual else digest(self.class_names)[:12],
            "templates": templates_label(self.templates),
            "activation": activation_of(self.clip),
            "design": design_of(self.clip),
        }

    @property
    def input(self) -> ImageInput:
        return open_clip_input(import_open_clip().get_model_preprocess_cfg(self.clip))

    def keep_classes(self, outputs: Sequence[int]) -> None:
        self.class_names = [self.class_names[output] for output in outputs]
        self.head = _Head(self.head.text[list(outputs)], self.head.scale, self.head.shift)

    def tunable_prompt(self) -> "Prompt":
        return Prompt(self)

    def _ensemble(self) -> Tensor:
        prompts = [t.replace(PLACE, name) for name in self.class_names for t in self.templates]
        parts = self.tokenizer(prompts).split(_PROMPTS_PER_PASS)
        features = torch.cat([_text_features(self.clip, tokens) for tokens in parts])
        return F.normalize(features.unflatten(0, (len(self.class_names), -1)).mean(1))


class Prompt:
    """The one template, whose `context` is the embeddings of its words before the class name."""

    def __init__(self, model: ZeroShot) -> None:
        (template, *others), clip = model.templates, model.clip
        before = template.partition(PLACE)[0]
        require(
            not others and before.strip(),
            "TPT tunes the words before the class name in one template, such as "
            "'a photo of a {}.'. Set model.templates=single.",
        )
        require(_is_causal(clip), "TPT needs a text tower of OpenAI's design. Use method=zero.")
        self.model, device = model, model.head.weight.device
        clip.to(model.head.weight)
        for parameter in set(clip.parameters()) - set(model.visual.parameters()):
            parameter.requires_grad_(False)
        prompts = [template.replace(PLACE, name) for name in model.class_names]
        self.tokens, start = _cut(clip, model.tokenizer(prompts)), model.tokenizer([before])[0]
        self.context = clip.token_embedding(start[1 : int(start.argmax())].to(device)).detach()

    def logits(self, features: Tensor, context: Tensor) -> Tensor:
        def substitute(_: object, __: object, words: Tensor) -> Tensor:
            tuned = context.expand(len(words), -1, -1)
            return torch.cat([words[:, :1], tuned, words[:, 1 + len(context) :]], 1)

        clip, head = self.model.clip, self.model.head
        with clip.token_embedding.register_forward_hook(substitute):
            text = _encoded(clip, self.tokens)
        return F.linear(features, head.scale * text, head.bias)


class QuickGELU(nn.Module):
    """x·σ(1.702x), by a function that has a rule for jets."""

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(1.702 * x) / 1.702


def design_of(clip: Any) -> str:
    """Digest the choices that no weight's shape shows."""
    towers = clip.visual, clip
    heads = [sorted({getattr(m, "num_heads", 0) for m in tower.modules()}) for tower in towers]
    pools = getattr(clip.visual, "pool_type", None), getattr(clip, "text_pool_type", None)
    return digest([heads, pools, _is_causal(clip)])[:8]


def activation_of(clip: nn.Module) -> str:
    kinds = {type(module).__name__ for module in clip.modules()}
    return next((kind for kind in ("QuickGELU", "GELU", "ReLU") if kind in kinds), "its own")


class _Head(nn.Linear):
    """A dense layer made of buffers, so that nothing adapts it."""

    text: Tensor
    scale: Tensor
    shift: Tensor | None

    def __init__(self, text: Tensor, scale: Tensor, shift: Tensor | None) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = text.shape
        shift = None if shift is None else shift.detach()
        bias = None if shift is None else shift.repeat(len(text))
        parts = {"text": text, "scale": scale, "shift": shift, "weight": scale * text, "bias": bias}
        for name, value in parts.items():
            self.register_buffer(name, value, persistent=False)


def _is_causal(clip: Any) -> bool:
    is_read_at_end = getattr(clip, "text_pool_type", None) == "argmax"
    return is_read_at_end and getattr(clip, "attn_mask", None) is not None


def _text_features(clip: Any, tokens: Tensor) -> Tensor:
    if _is_causal(clip):
        return _encoded(clip, _cut(clip, tokens))
    return clip.encode_text(tokens.to(clip.logit_scale.device), normalize=True)


def _cut(clip: Any, tokens: Tensor) -> Tensor:
    """Drop the padding after the last end token, since no word looks at a later one."""
    length = int(tokens.argmax(1).max()) + 1
    require(
        length < clip.context_length,
        f"A class name in its template is longer than the {clip.context_length} tokens that the "
        "model reads. Shorten it.",
    )
    return tokens[:, :length].to(clip.logit_scale.device)


def _encoded(clip: Any, tokens: Tensor) -> Tensor:
    length = tokens.shape[1]
    positions, mask = clip.positional_embedding[:length], clip.attn_mask[:length, :length]
    shorter = {"positional_embedding": positions, "attn_mask": mask}
    output = torch.func.functional_call(clip, shorter, (None, tokens))
    return output["text_features"] if isinstance(output, dict) else output[1]
