"""The parts of one of timm's vision transformers, for methods that reach into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from retta.errors import require
from retta.learner.learner import Learner


@dataclass(frozen=True)
class ViT:
    """A transformer within a learner's model. `blocks` are the names of its blocks there."""

    module: Any
    blocks: list[str]

    @classmethod
    def of(cls, learner: Learner, method: str) -> "ViT":
        """Find it, or refuse the method of that name."""
        found = [(name, part) for name, part in learner.model.named_modules() if _is_plain(part)]
        require(
            len(found) == 1,
            f"{method} needs a vision transformer of timm's with a class token, such as "
            "model=vit_b_ln or model=pocket_ln. Tent, SAR, DeYO and ReCAP run on other models.",
        )
        ((name, vit),) = found
        return cls(vit, [f"{name}.blocks.{n}".removeprefix(".") for n in range(len(vit.blocks))])

    def patch_tokens(self, images: Tensor) -> Tensor:
        """Return the patches' tokens with their positions, as they enter the first block."""
        vit = self.module
        return vit._pos_embed(vit.patch_embed(images))[:, vit.num_prefix_tokens :]

    @torch.no_grad()
    def class_attention(self, qkv: Tensor) -> Tensor:
        """Return the class token's attention to each patch, averaged over the heads.

        `qkv` is the output of the last block's layer of that name. A fused kernel keeps no weights.
        """
        attention = self.module.blocks[-1].attn
        parts = qkv.to(attention.qkv.weight).unflatten(2, (3, attention.num_heads, -1))
        query, keys = attention.q_norm(parts[:, :1, 0]), attention.k_norm(parts[:, :, 1])
        weights = (attention.scale * (query * keys).sum(3)).softmax(1)
        return weights.mean(2)[:, self.module.num_prefix_tokens :]

    @contextmanager
    def only_patches(self, kept: Tensor) -> Iterator[None]:
        """Within the block, remove all patches but these. `kept` has a row for each image."""
        others = self.module.num_prefix_tokens

        def remove(_: object, arguments: tuple[Tensor]) -> Tensor:
            (tokens,) = arguments
            patches = tokens[:, others:].take_along_dim(kept[..., None], 1)
            return torch.cat([tokens[:, :others], patches], 1)

        with self.module.norm_pre.register_forward_pre_hook(remove):
            yield


def _is_plain(vit: Any) -> bool:
    if type(vit).__name__ != "VisionTransformer" or getattr(vit, "cls_token", None) is None:
        return False
    kinds = {(type(b).__name__, type(getattr(b, "attn", None)).__name__) for b in vit.blocks}
    return kinds == {("Block", "Attention")}
