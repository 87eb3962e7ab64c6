"""A vision transformer with extra input tokens, and its class token's way through the blocks."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from retta.errors import require
from retta.learner import norms
from retta.learner.learner import Learner
from retta.methods.parts.head import predict_with_features


class Transformer(NamedTuple):
    class_token: Tensor
    patches: nn.Conv2d
    entry: nn.Module  # the first to get the tokens with their positions
    first_norms: Sequence[nn.Module]  # of each block
    last_norm: nn.Module  # before the last block's dense layers


def transformer_of(learner: Learner) -> Transformer:
    found = [vit for part in learner.model.modules() if (vit := _as_transformer(part))]
    require(
        len(found) == 1,
        "FOA adds tokens to a vision transformer's input, so it needs one of timm's or CLIP's that "
        "classifies from its class token, such as model=vit_b_ln or model=pocket_ln. "
        "T3A and LAME take no gradient either, and run on other models.",
    )
    return found[0]


def predict_with_prompt(
    learner: Learner, vit: Transformer, inputs: Tensor, prompt: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the logits, and the class token that leaves each block, after the next LayerNorm."""
    tokens: list[Tensor] = []

    def insert(_: object, args: tuple[Tensor]) -> Tensor | None:
        if prompt is None:
            return None
        x, added = args[0], prompt.to(args[0]).view(-1, args[0].shape[2])
        return torch.cat([x[:, :1], added.expand(len(x), -1, -1), x[:, 1:]], 1)

    with ExitStack() as hooks:
        hooks.enter_context(vit.entry.register_forward_pre_hook(insert))
        for norm in vit.first_norms[1:]:
            note = norm.register_forward_hook(lambda *call: tokens.append(_first(call[2])))
            hooks.enter_context(note)
        # Nothing reads the other tokens after the last block, so they can skip its dense layers.
        hooks.enter_context(vit.last_norm.register_forward_pre_hook(lambda _, x: x[0][:, :1]))
        logits, last = predict_with_features(learner, inputs, norms.stored)
    # A model's first batch may go through it more than once.
    latest = tokens[len(tokens) + 1 - len(vit.first_norms) :]
    return logits, torch.cat([*latest, last], 1).to(last)


def _as_transformer(vit: Any) -> Transformer | None:
    if type(vit).__name__ != "VisionTransformer":
        return None
    if getattr(vit, "pool_type", None) == "tok" and vit.attn_pool is None:  # open_clip's
        blocks = vit.transformer.resblocks
        firsts = [block.ln_1 for block in blocks]
        return Transformer(vit.class_embedding, vit.conv1, vit.ln_pre, firsts, blocks[-1].ln_2)
    if getattr(vit, "global_pool", None) != "token":
        return None
    if {type(block).__name__ for block in vit.blocks} != {"Block"}:
        return None
    firsts, last = [block.norm1 for block in vit.blocks], vit.blocks[-1].norm2
    return Transformer(vit.cls_token, vit.patch_embed.proj, vit.norm_pre, firsts, last)


def _first(tokens: Tensor) -> Tensor:
    return tokens[:, 0].clone()  # a view would keep all the others in memory
