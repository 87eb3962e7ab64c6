"""The architectures of the CIFAR benchmarks. Layers are named as in the published checkpoints."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

_Block = Callable[[int, int, int], nn.Module]  # of its input and output channels, and its stride
_Norm = Callable[[int], nn.Module]  # of its channels


def resnet(depth: int, classes: int, norm: _Norm = nn.BatchNorm2d) -> nn.Module:
    """He et al., Deep Residual Learning for Image Recognition, section 4.2."""
    first, second, third = _stages(partial(_Basic, norm=norm), (depth - 2) // 6, 16, 16)
    stem = _named(conv1=_conv(3, 16), bn1=norm(16), relu=nn.ReLU())
    stages = _named(layer1=first, layer2=second, layer3=third)
    return nn.Sequential(stem | stages | _named(pool=_pool(), linear=nn.Linear(64, classes)))


def wide_resnet(depth: int, width: int, classes: int) -> nn.Module:
    """Zagoruyko and Komodakis, Wide Residual Networks."""
    layers = _named(conv1=_conv(3, 16))
    for number, stage in enumerate(_stages(_PreActivated, (depth - 4) // 6, 16, 16 * width), 1):
        layers[f"block{number}"] = nn.Sequential(_named(layer=stage))
    top = _named(bn1=nn.BatchNorm2d(64 * width), relu=nn.ReLU(), pool=_pool())
    return nn.Sequential(layers | top | _named(fc=nn.Linear(64 * width, classes)))


def resnext29(classes: int) -> nn.Module:
    """Xie et al., Aggregated Residual Transformations, with four groups of 32 channels."""
    first, second, third = _stages(_Grouped, 3, 64, 256)
    stem = _named(conv_1_3x3=_conv(3, 64), bn_1=nn.BatchNorm2d(64), relu=nn.ReLU())
    stages = _named(stage_1=first, stage_2=second, stage_3=third)
    return nn.Sequential(stem | stages | _named(pool=_pool(), classifier=nn.Linear(1024, classes)))


class _Basic(nn.Module):
    """A block whose shortcut takes every second pixel, and adds channels of zeros."""

    def __init__(self, inputs: int, outputs: int, stride: int, norm: _Norm) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, stride=stride), norm(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs), norm(outputs)
        self.padding = (outputs - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.padding:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return F.relu(branch + x)


class _PreActivated(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, stride=stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs)
        self.convShortcut = _conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(self.bn1(x))
        branch = self.conv2(F.relu(self.bn2(self.conv1(active))))
        return branch + (x if self.convShortcut is None else self.convShortcut(active))


class _Grouped(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        inner = outputs // 2
        self.conv_reduce, self.bn_reduce = _conv(inputs, inner, 1), nn.BatchNorm2d(inner)
        self.conv_conv, self.bn = _conv(inner, inner, 3, stride, groups=4), nn.BatchNorm2d(inner)
        self.conv_expand, self.bn_expand = _conv(inner, outputs, 1), nn.BatchNorm2d(outputs)
        shortcut = _conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = F.relu(self.bn_reduce(self.conv_reduce(x)))
        branch = F.relu(self.bn(self.conv_conv(branch)))
        return F.relu(self.bn_expand(self.conv_expand(branch)) + self.downsample(x))


def _stages(block: _Block, length: int, inputs: int, width: int) -> list[nn.Module]:
    """Build three stages. The second and the third each halve the side and double the width."""
    shapes = (inputs, width, 1), (width, 2 * width, 2), (2 * width, 4 * width, 2)
    return [
        nn.Sequential(block(before, out, stride), *(block(out, out, 1) for _ in range(length - 1)))
        for before, out, stride in shapes
    ]


def _conv(inputs: int, outputs: int, side: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)


def _pool() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _named(**layers: nn.Module) -> OrderedDict[str, nn.Module]:
    return OrderedDict(layers)
