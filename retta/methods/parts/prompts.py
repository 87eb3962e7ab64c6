"""A vision transformer with extra input tokens, and its class token's way through the blocks."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from retta import norms
from retta.errors import require
from retta.learner import Learner
from retta.methods.parts.head import predict_with_features


def transformer_of(learner: Learner) -> Any:
    from timm.models.vision_transformer import Block, VisionTransformer  # slow to import

    found: list[Any] = [part for part in learner.model.modules() if type(part) is VisionTransformer]
    require(
        len(found) == 1
        and found[0].global_pool == "token"
        and all(isinstance(block, Block) for block in found[0].blocks),
        "FOA adds tokens to a vision transformer's input, so it needs one of timm's that "
        "classifies from its class token, such as model=vit_b_ln or model=pocket_ln. "
        "T3A and LAME take no gradient either, and run on other models.",
    )
    return found[0]


def predict_with_prompt(
    learner: Learner, inputs: Tensor, prompt: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The logits, and for each block the class token that leaves it, after the next LayerNorm."""
    vit, tokens = transformer_of(learner), []

    def insert(_: object, args: tuple[Tensor]) -> Tensor | None:
        if prompt is None:
            return None
        x, added = args[0], prompt.to(args[0]).view(-1, vit.embed_dim)
        return torch.cat([x[:, :1], added.expand(len(x), -1, -1), x[:, 1:]], 1)

    with ExitStack() as hooks:
        hooks.enter_context(vit.norm_pre.register_forward_pre_hook(insert))
        for block in vit.blocks[1:]:
            note = block.norm1.register_forward_hook(lambda *call: tokens.append(_first(call[2])))
            hooks.enter_context(note)
        # Nothing reads the other tokens after the last block, so they can skip its dense layers.
        skip = vit.blocks[-1].norm2.register_forward_pre_hook(lambda _, args: args[0][:, :1])
        hooks.enter_context(skip)
        logits, last = predict_with_features(learner, inputs, norms.stored)
    # A model's first batch may go through it more than once.
    return logits, torch.cat([*tokens[len(tokens) + 1 - len(vit.blocks) :], last], 1).to(last)


def _first(tokens: Tensor) -> Tensor:
    return tokens[:, 0].clone()  # a view would keep all the others in memory
