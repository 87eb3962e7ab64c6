"""Loading what `save_weights` wrote, with the tensors that a method added to its model."""

import warnings
from pathlib import Path

import safetensors.torch
import torch

from retta.errors import require, some_of
from retta.methods.method import Method
from retta.methods.state import added_tensors

# What stands before a tensor's name in a file, unless the plain model has a place for it.
BESIDE_MODEL, IN_MODEL = "method.", "method.in_model."


@torch.no_grad()
def load_weights(method: Method, path: str | Path) -> None:
    """Give a newly built method and its model what `save_weights` wrote, in evaluation mode."""
    require(Path(path).is_file(), f"There is no file {path}. A run with save_weights writes one.")
    saved, model = safetensors.torch.load_file(path), method.learner.model
    places = {BESIDE_MODEL + name: tensor for name, tensor in added_tensors(method).items()}
    for name, tensor in model.state_dict().items():
        places[IN_MODEL + name if IN_MODEL + name in saved else name] = tensor
    fitting = {key for key in places if key in saved and saved[key].shape == places[key].shape}
    lacking = [key for key in places if key not in fitting and not key.startswith(BESIDE_MODEL)]
    require(
        not lacking,
        f"{path} has nothing that fits {some_of(lacking)}. Build the model and the method as the "
        "run did.",
    )
    for key in fitting:
        places[key].copy_(saved[key])
    model.eval()
    added = (key for key in saved | places if key.startswith(BESIDE_MODEL))
    if unmatched := [key for key in added if key not in fitting]:
        warnings.warn(
            f"The method and {path} differ in {some_of(unmatched)}, so that is not loaded.",
            stacklevel=3,
        )
