"""Fine-tuning a text classifier on reviews, by the recipe of ReTTA's appendix D."""

from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from retta.data.reviews import Review, sample_reviews
from retta.models.hub import from_pretrained

MAX_TOKENS = 128
_PASS_SIZE = 32  # larger batches are accumulated from passes of this size


def train_on_reviews(
    pretrained: str,
    data: Path,
    output: Path,
    *,
    epochs: int,
    batch_size: int,
    limit: int,
    seed: int,
    device: torch.device,
) -> float:
    """Train all but the embeddings, save the model's folder and return its validation accuracy."""
    train = sample_reviews(data, "train", limit)
    validation = sample_reviews(data, "validation", max(1, limit // 9))
    output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    tokenizer = from_pretrained("AutoTokenizer", pretrained)
    model = from_pretrained("AutoModelForSequenceClassification", pretrained, num_labels=2)
    model.to(device).train().base_model.embeddings.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5 * batch_size / 32)

    def forward(reviews: list[Review]) -> tuple[Any, torch.Tensor]:
        texts = [review.text for review in reviews]
        tokens = tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        labels = torch.tensor([int(review.label) for review in reviews], device=device)
        return model(**tokens.to(device), labels=labels), labels

    batches = [b for _ in range(epochs) for b in torch.randperm(len(train)).split(batch_size)]
    for batch in tqdm(batches, desc="fine-tuning", disable=None):
        for part in batch.split(_PASS_SIZE):
            result, _ = forward([train[i] for i in part])
            (result.loss * len(part) / len(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)

    model.eval().requires_grad_(False)
    parts = (validation[i : i + _PASS_SIZE] for i in range(0, len(validation), _PASS_SIZE))
    correct = sum(int((out.logits.argmax(1) == y).sum()) for out, y in map(forward, parts))
    return 100 * correct / len(validation)
