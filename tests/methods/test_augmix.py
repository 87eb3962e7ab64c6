"""The batched AugMix against one made with Pillow."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from retta.contract import pocket_batches
from retta.methods.parts.augmix import augmix
from tests.methods import pillow_augmix

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def smooth(height, width):
    return F.interpolate(torch.rand(1, 3, 4, 4), (height, width), mode="bicubic")[0]


IMAGES = {
    "pocket": lambda: pocket_batches(1)[0][0] / 2 + 0.5,
    "noise": lambda: torch.rand(3, 32, 32, dtype=torch.float64),
    "wide": lambda: smooth(37, 75),  # large enough to be shifted by whole pixels
    "tall": lambda: smooth(96, 9),  # few boxes fit
    "dim": lambda: 0.4 + smooth(24, 24) / 10,
    "flat": lambda: torch.full([3, 16, 16], 0.3),
    "one pixel": lambda: torch.rand(3, 1, 1),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", IMAGES)
def test_the_views_are_pillows(name, device):
    image = IMAGES[name]().to(device)
    views, expected = (
        make(image, 48, torch.Generator(device).manual_seed(1))
        for make in (augmix, pillow_augmix.augmix)
    )
    torch.testing.assert_close(views, expected, rtol=0, atol=0)


def test_a_broken_image_gives_broken_views():
    image = torch.rand(3, 8, 8)
    image[0, 0, 0] = torch.inf
    assert augmix(image, 2, torch.Generator()).isnan().all()


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **(kwargs or {}))


def test_more_views_take_no_more_calls_and_no_pixel_is_read_by_the_host():
    image, counts = torch.empty(3, 8, 8, device="meta"), []  # reading a meta tensor raises
    for views in (64, 128):
        with Calls() as calls:
            augmix(image, views, torch.Generator().manual_seed(0))
        counts.append(calls.count)
    assert counts[0] == counts[1]
