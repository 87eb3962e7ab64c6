"""Training the pocket models on clean Fashion-MNIST."""

from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from retta.data.array_files import read_idx
from retta.errors import InputError, first_line
from retta.models.pocket import ARCHITECTURES
from retta.system.files import write_atomically

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
BATCH_SIZE = 128
EPOCHS = {"pocket_bn": 4, "pocket_gn": 4, "pocket_ln": 8}


def train_pocket(name: str, data: Path, output: Path, epochs: int, seed: int) -> float:
    """Train one model, save it as safetensors and return its test accuracy in percent."""
    images, labels = _read_split(data, "train")
    test_images, test_labels = _read_split(data, "t10k")
    torch.manual_seed(seed)
    model = ARCHITECTURES[name]()
    batches = [b for _ in range(epochs) for b in torch.randperm(len(images)).split(BATCH_SIZE)]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches))
    for batch in tqdm(batches, desc=name, disable=None):
        inputs = _as_input(images[batch])
        mirrored = torch.rand(len(batch), 1, 1, 1) < 0.5
        loss = F.cross_entropy(model(inputs.flip(-1).where(mirrored, inputs)), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    write_atomically(output, safetensors.torch.save(model.state_dict()))
    with torch.no_grad():
        logits = torch.cat([model.eval()(_as_input(part)) for part in test_images.split(500)])
    return 100 * float((logits.argmax(1) == test_labels).float().mean())


def _as_input(grey: Tensor) -> Tensor:
    rgb = F.pad(grey, (2, 2, 2, 2)).unsqueeze(1).expand(-1, 3, -1, -1)
    return (rgb / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def _read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    def read(name: str) -> Tensor:
        return torch.tensor(read_idx(folder / f"{split}-{name}-ubyte.gz"))

    try:
        return read("images-idx3"), read("labels-idx1").long()
    except (ValueError, IndexError) as error:
        raise InputError(
            f"Cannot read Fashion-MNIST in {folder}: {first_line(error.__cause__ or error)}. "
            "Install Debian's "
            "dataset-fashion-mnist, or give --data the folder with the four *-ubyte.gz files."
        ) from error
