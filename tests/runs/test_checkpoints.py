"""How a checkpoint is written."""

import safetensors.torch
import torch

from retta.runs import checkpoints


def test_safetensors_reads_whatever_a_learner_may_hold(tmp_path):
    x = torch.randn(2, 3, 4, 5)
    state = {
        "a flag": torch.tensor(True),
        "empty": torch.empty(0, 3),
        "half": x.bfloat16()[0, 0, 0],
        "layout": x.to(memory_format=torch.channels_last),
        "one strided": x[:1, 0, 0, 1],
        "same": x,
        "shared": x[1],
        "wide é": x.double().expand(2, *x.shape),
    }
    checkpoints.save(tmp_path, {"identity": "mine"}, {"step": 3}, state)
    ((facts, mapped),) = checkpoints.intact(tmp_path)
    assert facts == {"step": 3}
    for found in mapped, safetensors.torch.load((tmp_path / "checkpoint.safetensors").read_bytes()):
        torch.testing.assert_close(found, state, rtol=0, atol=0)
