"""A benchmark's figures as text."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from retta.diagnostics.timing import Figures

_Row = tuple[str, Sequence[str], str]  # a name, its numbers and a remark


def summary(figures: Figures) -> str:
    setting = figures["setting"]
    heading = (
        f"{setting['model']}, batch {setting['batch_size']}, {setting['kept']:.0%} kept, "
        f"{setting['precision']}, {figures['hardware']}"
    )
    times = [_times(*item) for item in figures["contenders"].items()]
    counts = [_counts(*item) for item in figures["counts"].items()]
    host = [_host(*item) for item in figures["host_seconds"].items()]
    ratios = [(label, [f"{ratio:.2f}"], "") for label, ratio in figures["ratios"].items()]
    tables = [
        _table(["", "s/step", "images/s", "peak GiB", "step GiB"], times),
        _table(["On a GPU, fp32", "kernels", "elementwise GB", "tensors GiB"], counts),
        _table(["The host, on a thin model", "ms/step"], host),
        _table(["", ""], ratios),
    ]
    return "\n\n".join([heading, *(_drawn(table) for table in tables if table.row_count)])


def _drawn(table: Table) -> str:
    console = Console(width=10_000, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _table(heads: Sequence[str], rows: Sequence[_Row]) -> Table:
    numbers = [Column(head, justify="right") for head in heads[1:]]
    table = Table(heads[0], *numbers, "", box=None, pad_edge=False, show_header=any(heads))
    for name, values, remark in rows:
        table.add_row(*map(Text, [name, *values, *[""] * (len(numbers) - len(values)), remark]))
    return table


def _times(name: str, result: Figures) -> _Row:
    if "seconds" not in result:
        return name, [], result.get("error") or ", ".join(f"{k} {v:.1e}" for k, v in result.items())
    memory = (f"{result[key] / 2**30:.2f}" for key in ("peak_bytes", "step_bytes") if key in result)
    numbers = [f"{result['seconds']:.3f}", f"{result['images_per_second']:.1f}", *memory]
    return name, numbers, "fused" if result.get("fused") else ""


def _host(name: str, result: float | str) -> _Row:
    return (name, [], result) if isinstance(result, str) else (name, [f"{1000 * result:.1f}"], "")


def _counts(name: str, result: Figures) -> _Row:
    if "kernels" not in result:
        return name, [], f"not counted: {result['error']}"
    traffic, memory = result["elementwise_bytes"] / 1e9, result["tensor_bytes"] / 2**30
    return name, [f"{result['kernels']:,}", f"{traffic:.1f}", f"{memory:.2f}"], ""
