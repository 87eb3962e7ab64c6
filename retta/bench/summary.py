"""A benchmark's figures as text."""

from retta.bench.compare import Figures


def summary(figures: Figures) -> str:
    setting = figures["setting"]
    heading = (
        f"{setting['model']}, batch {setting['batch_size']}, {setting['kept']:.0%} kept, "
        f"{setting['precision']}, {figures['hardware']}"
    )
    width = max([15, *map(len, figures["contenders"]), *map(len, figures["counts"])]) + 1
    times = [f"{name:{width}}{_times(own)}" for name, own in figures["contenders"].items()]
    counts = [f"{name:{width}}{_counts(own)}" for name, own in figures["counts"].items()]
    blocks = [
        [heading],
        times and [f"{'':{width}}{'s/step':>9}{'images/s':>10}  peak GiB  step GiB", *times],
        counts
        and [f"{'On a GPU, fp32':{width}}{'kernels':>9}  elementwise GB  tensors GiB", *counts],
        [f"{label:50}{ratio:6.2f}" for label, ratio in figures["ratios"].items()],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _times(result: Figures) -> str:
    if "seconds" not in result:
        return result.get("error") or ", ".join(f"{k} {v:.1e}" for k, v in result.items())
    memory = (result[key] / 2**30 for key in ("peak_bytes", "step_bytes") if key in result)
    text = f"{result['seconds']:9.3f}{result['images_per_second']:10.1f}"
    return text + "".join(f"{gib:10.2f}" for gib in memory) + "  fused" * result.get("fused", False)


def _counts(result: Figures) -> str:
    if "kernels" not in result:
        return f"not counted: {result['error']}"
    traffic, memory = result["elementwise_bytes"] / 1e9, result["tensor_bytes"] / 2**30
    return f"{result['kernels']:9,}{traffic:16.1f}{memory:13.2f}"
