"""A whole run from JPEG files, through the real evaluation loop, against its steps alone."""

import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from retta.data.domain import CLEAN, Domain
from retta.data.folder import Folder
from retta.data.images import IMAGENET_C_QUALITY
from retta.diagnostics.bench.cases import build_method, fixed_share_learner
from retta.diagnostics.bench.setting import Setting
from retta.methods.method import Method
from retta.models.classifier import load_classifier
from retta.models.factories import Trained
from retta.models.inputs import ImageInput
from retta.runs.experiment import Experiment
from retta.runs.loggers import Logger
from retta.runs.loop import Loop
from retta.runs.method_factory import MethodFactory
from retta.runs.plan import Planner
from retta.runs.resources import Resources
from retta.streams.scenario import Scenario
from retta.system.signals import Signals


def time_run(setting: Setting, steps: int) -> dict[str, Any]:
    """DeYO over `steps` batches: decoding, scoring and writing included, loading the model not."""
    network, side = setting.network()

    with tempfile.TemporaryDirectory() as name:
        folder, images, resources = Path(name), steps * setting.batch_size, Resources()
        _write_jpegs(folder / "images" / "0", images, side)
        experiment = Experiment(
            model=lambda: load_classifier(lambda: Trained(network, ImageInput(side, side))),
            method=MethodFactory(
                [lambda learner: build_method("deyo", learner)],
                lambda loaded, frozen: fixed_share_learner(setting, loaded, "deyo"),
            ),
            data=partial(Folder, root=folder / "images"),
            scenario=Scenario(),
            domains=[Domain(CLEAN)],
            batch_size=setting.batch_size,
            settings={"method": {"name": "deyo"}, "model": {}, "data": {}},
            output=folder,
            device=setting.device,
        )
        (episode,) = Planner(resources).plan(experiment)
        loop = Loop(experiment, resources, Signals(), Logger())
        loop.method = timed = _Timed(loop.method)
        start = time.perf_counter()
        loop.run(episode)
        seconds = time.perf_counter() - start
        record = episode.cells[0].record()
    assert record is not None
    return {
        "seconds": seconds / steps,
        "images": images,
        "images_per_second": images / seconds,
        "over_steps_alone": seconds / sum(timed.seconds),
        "peak_bytes": record["peak_memory_bytes"],
    }


@dataclass
class _Timed(Method):
    inner: Method
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.learner = self.inner.learner

    def step(self, inputs: Tensor) -> Tensor:
        start = time.perf_counter()
        logits = self.inner.step(inputs)
        if inputs.is_cuda:
            torch.cuda.synchronize(inputs.device)
        self.seconds.append(time.perf_counter() - start)
        return logits


def _write_jpegs(folder: Path, count: int, side: int) -> None:
    """Noise, which is the slowest kind of picture to decode."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=IMAGENET_C_QUALITY)
