"""Three small classifiers of 32-pixel images that mirror the paper's three."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch import nn
from torchvision.models.resnet import BasicBlock

WEIGHTS = Path(__file__).parent / "weights"


def resnet(norm: Callable[[int], nn.Module]) -> nn.Module:
    def stage(inputs: int, outputs: int, stride: int) -> nn.Module:
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), norm(outputs))
        needed = inputs != outputs
        return BasicBlock(inputs, outputs, stride, shortcut if needed else None, norm_layer=norm)

    return nn.Sequential(
        OrderedDict(
            stem=nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1, bias=False), norm(16), nn.ReLU()),
            layer1=stage(16, 16, 1),
            layer2=stage(16, 32, 2),
            layer3=stage(32, 56, 2),
            layer4=stage(56, 72, 1),
            pool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            fc=nn.Linear(72, 10),
        )
    )


def vit() -> nn.Module:
    from timm.models.vision_transformer import VisionTransformer  # slow to import

    return VisionTransformer(
        img_size=32, patch_size=8, embed_dim=64, depth=4, num_heads=4, mlp_ratio=2, num_classes=10
    )


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "pocket_bn": partial(resnet, nn.BatchNorm2d),
    "pocket_gn": partial(resnet, partial(nn.GroupNorm, 4)),
    "pocket_ln": vit,
}
