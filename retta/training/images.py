"""Fine-tuning published image classifiers, as source models for benchmarks on real images."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms
from tqdm import tqdm

from retta.data.arrays import SIDE, Cifar
from retta.data.domain import CLEAN, Domain
from retta.data.folder import Folder
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import UNLABELLED, InputSpec, Samples
from retta.errors import InputError, require
from retta.models.cifar import ARCHITECTURES, from_cifar
from retta.models.factories import from_timm
from retta.models.inputs import ImageInput, Normalise
from retta.system.files import write_atomically

GROUP_NORM = "cifar_resnet20_gn"
BATCH_SIZE = 64
HELD_OUT_SHARE = 0.3
_CIFAR_IMAGES = 2000  # the first of its training images

Augment = Callable[[Image.Image], Image.Image]


def train_group_norm(
    data: Path, pretrained: Path | None, output: Path, epochs: int, seed: int, device: torch.device
) -> float:
    """Retrain the published CIFAR-10 ResNet-20 with GroupNorm, and return its test accuracy."""
    cifar, needs = Cifar(FileLists(), data, 10), InputSpec(10, Crop(SIDE, SIDE))
    test = cifar.open(needs, Domain(CLEAN), 0)
    if (train := cifar.source(needs)) is None:
        raise InputError(f"{data} has no training images. Give CIFAR-10's whole folder as --data.")
    source = from_cifar("cifar_resnet20", checkpoint=pretrained)
    published, images = source.network, source.input
    assert isinstance(images, ImageInput)
    network = ARCHITECTURES[GROUP_NORM]()
    network.load_state_dict(_without_statistics(published))
    torch.manual_seed(seed)
    shift = transforms.RandomCrop(SIDE, padding=4, padding_mode="reflect")
    fitting = _Fitting(network, images, device)
    fitting.fit(train, range(min(len(train), _CIFAR_IMAGES)), shift, epochs, 3e-3)
    fitting.save(output)
    return fitting.accuracy(test, range(len(test)))


def fine_tune(
    name: str,
    data: Path,
    output: Path,
    size: int | None,
    epochs: int,
    seed: int,
    device: torch.device,
) -> tuple[float, list[str]]:
    """Train a timm model with a new head on class folders, and list the images held out.

    Returns its accuracy on those, and the overrides that load it.
    """
    folder = Folder(FileLists(), data)
    folder.check([])
    classes = len(folder.class_names())
    require(classes > 1, f"{data} must hold a folder of images for each of at least two classes.")
    trained = from_timm(name)
    network, images = trained.network, trained.input
    assert isinstance(images, ImageInput)
    overrides = ["model=timm", f"model.name={name}", f"model.num_classes={classes}"]
    if size:
        resize = round(size * images.resize / images.size)
        images = images.amended(size=size, resize=resize)
        overrides += [f"model.input.size={size}", f"model.input.resize={resize}"]
    samples = folder.open(InputSpec(classes, Crop(*images.cut())), Domain(CLEAN), 0)
    require(UNLABELLED not in samples.labels, f"Every image in {data} must lie in a class folder.")
    order = np.random.default_rng(seed).permutation(len(samples)).tolist()
    count = max(1, round(HELD_OUT_SHARE * len(order)))
    one_of_each = {samples.labels[index]: index for index in reversed(order)}.values()
    held_out = sorted(chosen := {*order[:count], *one_of_each})
    train = [index for index in order if index not in chosen]
    require(len(train) > 1, f"{data} has only {len(samples)} images. Add more.")
    torch.manual_seed(seed)
    network.reset_classifier(classes)  # type: ignore[operator]
    fitting = _Fitting(network, images, device)
    fitting.require_fit(samples.read(0), name)
    fitting.fit(samples, train, transforms.RandomResizedCrop(images.size, (0.7, 1)), epochs, 1e-3)
    fitting.save(output)
    listed = "".join(f"{samples.names[index]}\n" for index in held_out)
    write_atomically(held_out_list(output), listed.encode(errors="surrogateescape"))
    return fitting.accuracy(samples, held_out), overrides


def held_out_list(weights: Path) -> Path:
    return weights.with_suffix(".held_out.txt")


class _Fitting:
    def __init__(self, network: nn.Module, images: ImageInput, device: torch.device) -> None:
        self.network, self.device = network.to(device), device
        self.prepare = Normalise(*images.scales()).to(device)

    def fit(
        self, samples: Samples, indices: Sequence[int], augment: Augment, epochs: int, rate: float
    ) -> None:
        """Train by AdamW with one cycle of the rate, on augmented and mirrored images."""
        count, mirror = -(-len(indices) // BATCH_SIZE), transforms.RandomHorizontalFlip()
        orders = (torch.tensor(indices)[torch.randperm(len(indices))] for _ in range(epochs))
        batches = [batch.tolist() for order in orders for batch in order.tensor_split(count)]
        optimizer = torch.optim.AdamW(self.network.train().parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=len(batches))
        for batch in tqdm(batches, desc="fine-tuning", disable=None):
            logits = self._logits([mirror(augment(samples.read(index))) for index in batch])
            loss = F.cross_entropy(logits, torch.from_numpy(samples.labels[batch]).to(self.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

    @torch.no_grad()
    def accuracy(self, samples: Samples, indices: Sequence[int]) -> float:
        self.network.eval()
        batches = (batch.tolist() for batch in torch.tensor(indices).split(BATCH_SIZE))
        images = (list(map(samples.read, batch)) for batch in batches)
        guesses = [self._logits(batch).argmax(1).cpu() for batch in images]
        return 100 * float((torch.cat(guesses).numpy() == samples.labels[list(indices)]).mean())

    @torch.no_grad()
    def require_fit(self, image: Image.Image, name: str) -> None:
        self.network.eval()
        try:
            self._logits([image])
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{name} cannot take {image.width} pixels. Leave out --size."
            ) from error

    def save(self, path: Path) -> None:
        state = {key: value.cpu().contiguous() for key, value in self.network.state_dict().items()}
        write_atomically(path, safetensors.torch.save(state))

    def _logits(self, images: Sequence[Image.Image]) -> Tensor:
        return self.network(self.prepare(ImageInput.encode(images).to(self.device)))


def _without_statistics(network: nn.Module) -> dict[str, Tensor]:
    """Return the parameters, with each filter scaled, since GroupNorm scales channels together."""
    state = {name: parameter.detach().clone() for name, parameter in network.named_parameters()}
    for name, layer in network.named_modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.running_var is not None:
            deviation = (layer.running_var + layer.eps).sqrt()
            state[f"{name.replace('bn', 'conv')}.weight"] /= deviation.view(-1, 1, 1, 1)
    return state
