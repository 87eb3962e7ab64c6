"""A whole run from JPEG files, through the real evaluation loop, against its steps alone."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from retta.data.domain import CLEAN, Domain
from retta.data.folder import Folder
from retta.data.images import IMAGENET_C_QUALITY
from retta.diagnostics.bench.cases import build_method, fixed_share_learner
from retta.diagnostics.bench.setting import Setting
from retta.models.classifier import load_classifier
from retta.models.factories import Trained
from retta.models.inputs import ImageInput
from retta.runs.experiment import Experiment
from retta.runs.method_factory import MethodFactory
from retta.runs.resources import Resources
from retta.runs.sampling import sample_steps
from retta.streams.scenario import Scenario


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
        sample = sample_steps(experiment, steps, resources)
    return {
        "seconds": sample.seconds / steps,
        "images": images,
        "images_per_second": images / sample.seconds,
        "over_steps_alone": sample.seconds / sum(sample.step_seconds),
        "peak_bytes": sample.process_memory,
    }


def _write_jpegs(folder: Path, count: int, side: int) -> None:
    """Noise, which is the slowest kind of picture to decode."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=IMAGENET_C_QUALITY)
