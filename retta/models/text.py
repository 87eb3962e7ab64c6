"""Text classifiers as functions of their embeddings, where score matching can reach them.

Padding travels as embeddings that are exactly zero. The network masks those positions, so a
direction there has no effect, and they have no score.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_PADDING = -1


@dataclass(frozen=True)
class TextInput:
    tokenizer: Any
    max_tokens: int

    def settings(self) -> dict[str, Any]:
        return {"max_tokens": self.max_tokens}

    def encode(self, texts: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(
            list(texts), padding=True, truncation=True, max_length=self.max_tokens
        )
        is_text = torch.tensor(tokens["attention_mask"]).bool()
        return torch.tensor(tokens["input_ids"]).where(is_text, _PADDING)

    def example(self) -> Tensor:
        return self.encode(["good", "not good"])


class Embed(nn.Module):
    def __init__(self, embeddings: nn.Module) -> None:
        super().__init__()
        self.embeddings = embeddings

    @torch.no_grad()
    def forward(self, tokens: Tensor) -> Tensor:
        return self.embeddings(tokens.clamp(min=0)) * (tokens != _PADDING).unsqueeze(-1)


class FromEmbeddings(nn.Module):
    """A BERT-like model, entered just after its embedding layer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, embedded: Tensor) -> Tensor:
        is_text = (embedded != 0).any(-1).long()
        with self.model.base_model.embeddings.register_forward_hook(lambda *_: embedded):
            return self.model(input_ids=torch.zeros_like(is_text), attention_mask=is_text).logits
