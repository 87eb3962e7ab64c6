"""The subcommands. Each imports what it needs when it runs, so the light ones start at once."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from retta.catalogue import ALL_CORRUPTIONS, FAMILIES, TEST_CORRUPTIONS
from retta.errors import require, require_choice, require_count, require_range
from retta.files import write_atomically, write_json

Arguments = argparse.Namespace
Run = Callable[[Arguments], int | None]
_RUNS = Path("results/runs")


def run_tool(words: Sequence[str]) -> int:
    tool = TOOLS[words[0]]
    parser = argparse.ArgumentParser(
        f"retta {words[0]}", description=tool.__doc__, formatter_class=_DefaultsShown
    )
    run = tool(parser)
    return run(parser.parse_args(words[1:])) or 0


def report(parser: argparse.ArgumentParser) -> Run:
    """Make tables and figures from the records under a folder."""
    parser.add_argument("folder", type=_path, nargs="?", default=_RUNS, help="a run's output")
    formats = ("terminal", "markdown", "csv", "latex")
    parser.add_argument("--format", choices=formats, default="terminal", help="of the tables")
    parser.add_argument("--table", choices=("accuracy", "cost", "mce"), help="only this one")
    parser.add_argument("--against", metavar="ROW", help="paired differences from this row instead")
    parser.add_argument("--output", type=_path, help="write to this file instead of printing")
    parser.add_argument("--figures", type=_path, metavar="DIR", help="draw PNGs and PDFs here")

    def run(arguments: Arguments) -> None:
        from retta.report import render
        from retta.report.paired import paired_table
        from retta.report.reading import find_records
        from retta.report.tables import tables_of

        records = find_records(arguments.folder)
        only = arguments.table or ("accuracy" if arguments.format == "csv" else None)
        bold = sys.stdout.isatty() and not arguments.output
        against = arguments.against
        tables = [paired_table(records, against)] if against else tables_of(records, only)
        text = render.document(tables, arguments.format, bold)
        if arguments.output:
            write_atomically(arguments.output, text.encode())
        else:
            print(text, end="")
        if arguments.figures:
            from retta.report.figures import draw_figures

            for path in draw_figures(records, arguments.figures):
                print(f"Drew {path} and its PDF", file=sys.stderr)

    return run


def status(parser: argparse.ArgumentParser) -> Run:
    """Show which cells under a folder are done, running, failed and waiting."""
    parser.add_argument("folder", type=_path, nargs="?", default=_RUNS, help="a run's output")
    parser.add_argument("--all", action="store_true", help="list the finished cells too")

    def run(arguments: Arguments) -> None:
        from retta.runs.claims import STATUS, read_status

        found = [read_status(path.parent) for path in sorted(arguments.folder.rglob(STATUS))]
        require(found, f"There are no runs under {arguments.folder}. Give a sweep's output folder.")
        for state, title, detail in sorted(found):
            if arguments.all or state != "done":
                print(f"{state:8} {title}  {detail}".rstrip())
        counts = Counter(each.state for each in found)
        print(", ".join(f"{counts[s]} {s}" for s in ("done", "running", "failed", "waiting")))

    return run


def corrupt(parser: argparse.ArgumentParser) -> Run:
    """Turn a folder of images into a tree that data=imagenet_c reads."""
    parser.add_argument("source", type=_path, help="images, in class folders if labelled")
    parser.add_argument("output", type=_path)
    parser.add_argument("--corruption", nargs="+", default=["all"], help="names or families")
    parser.add_argument("--severity", nargs="+", default=["1,2,3,4,5"], help="from 1 to 5")
    parser.add_argument(
        "--size", type=int, default=224, help="of the images; up to 64 gets CIFAR-C's strengths"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the noise")
    parser.add_argument("--skip-damaged", action="store_true")

    def run(arguments: Arguments) -> None:
        groups = {name: (name,) for name in ALL_CORRUPTIONS} | {"all": TEST_CORRUPTIONS}
        groups |= {name.lower().replace("held out", "holdout"): FAMILIES[name] for name in FAMILIES}
        chosen = _choices("corruption", arguments.corruption, list(groups))
        corruptions = list(dict.fromkeys(name for group in chosen for name in groups[group]))
        severities = _severities(arguments.severity)
        require_range("--size", arguments.size, 16, 1024)
        from retta.data.generate import write_corrupted_tree

        images, skipped = write_corrupted_tree(
            *(arguments.source, arguments.output, corruptions, severities),
            *(arguments.size, arguments.seed, arguments.skip_damaged),
        )
        for problem in skipped:
            print(f"Skipped: {problem}", file=sys.stderr)
        folders = len(corruptions) * len(severities)
        print(f"{arguments.output}: {folders} folder(s) of {images} images; {len(skipped)} skipped")

    return run


def download(parser: argparse.ArgumentParser) -> Run:
    """Fetch, verify and unpack a data set. It is safe to interrupt and repeat."""
    parser.add_argument(
        "name", help="imagenet_c, imagenet_r, imagenet_a, imagenet_v2, cifar10_c, ..."
    )
    parser.add_argument("folder", type=_path, nargs="?", help="by default $RETTA_DATA")
    parser.add_argument("--severity", nargs="+", default=["5"], help="ImageNet-C's, to unpack")
    parser.add_argument("--only", nargs="+", help="ImageNet-C's archives: noise blur ... extra")
    parser.add_argument("--mirror", metavar="URL", help="a folder with the same archives")
    parser.add_argument("--keep-archives", action="store_true")

    def run(arguments: Arguments) -> None:
        from retta.data.download import default_folder, fetch_data_set

        place = fetch_data_set(
            arguments.name,
            arguments.folder or default_folder(),
            _severities(arguments.severity),
            arguments.only and ",".join(arguments.only).split(","),
            arguments.mirror,
            arguments.keep_archives,
        )
        print(f"Ready: retta data={arguments.name} data.root={place}")

    return run


def train(parser: argparse.ArgumentParser) -> Run:
    """Train a source model: a pocket model on Fashion-MNIST, or DistilBERT on reviews."""
    parser.add_argument("model", help="pocket_bn, pocket_gn, pocket_ln or distilbert")
    parser.add_argument("--output", type=_path, required=True, help="a file; distilbert: a folder")
    parser.add_argument("--data", type=_path, help="Fashion-MNIST's folder, or a file of reviews")
    parser.add_argument("--epochs", type=int, help="by default the model's recipe")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the order")
    text = parser.add_argument_group("distilbert")
    text.add_argument("--pretrained", default="distilbert/distilbert-base-uncased", help="to tune")
    text.add_argument("--batch-size", type=int, default=256, help="the rate follows it")
    text.add_argument("--limit", type=int, default=450_000, help="the most reviews to train on")
    text.add_argument("--device", default="auto", help="auto, cpu or cuda")

    def run(arguments: Arguments) -> None:
        from retta.runs.hardware import keep_freed_memory, resolve_device
        from retta.training.pocket import DEBIAN_FOLDER, EPOCHS, train_pocket
        from retta.training.reviews import train_on_reviews

        name, output = arguments.model, arguments.output
        require_choice("model", name, (*EPOCHS, "distilbert"))
        epochs = EPOCHS.get(name, 3) if arguments.epochs is None else arguments.epochs
        require_count("--epochs", epochs)
        require_count("--batch-size", arguments.batch_size)
        is_free = not output.exists() or (
            name not in EPOCHS and output.is_dir() and not any(output.iterdir())
        )
        require(is_free, f"{output} exists already. Remove it, or choose another --output.")
        keep_freed_memory()
        if name in EPOCHS:
            data = arguments.data or DEBIAN_FOLDER
            accuracy = train_pocket(name, data, output, epochs, arguments.seed)
        else:
            require(arguments.data, "Give the reviews to train on as --data FILE.")
            options = {key: vars(arguments)[key] for key in ("batch_size", "limit", "seed")}
            options |= {"epochs": epochs, "device": resolve_device(arguments.device)}
            accuracy = train_on_reviews(arguments.pretrained, arguments.data, output, **options)
        print(f"{accuracy:.2f}% on held-out data. Use it as model={name} model.checkpoint={output}")

    return run


def bench(parser: argparse.ArgumentParser) -> Run:
    """Time score matching and each method's step, each in a process of its own."""
    parser.add_argument("--model", default="resnet50_bn", help="a config's name, or timm's")
    parser.add_argument("--batch-size", type=int, default=8, help="images per step")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--precision", default="fp32", help="fp32, tf32 or bf16")
    parser.add_argument("--kept", type=float, default=0.5, help="share that the filters keep")
    parser.add_argument(
        "--repeats", type=int, default=3, help="timed steps after the warm-up; 0 times that"
    )
    parser.add_argument(
        "--only", nargs="+", help="score, steps, plain, run, precision, or contenders"
    )
    parser.add_argument("--json", type=_path, metavar="FILE", help="write the figures here too")

    def run(arguments: Arguments) -> int:
        from retta.bench.compare import compare, summary
        from retta.cli.bench_setting import bench_setting

        figures = compare(bench_setting(arguments), ",".join(arguments.only or []))
        print(summary(figures))
        if arguments.json:
            write_json(arguments.json, figures)
        return int(any("error" in each for each in figures["contenders"].values()))

    return run


TOOLS = {tool.__name__: tool for tool in (report, status, corrupt, download, train, bench)}


class _DefaultsShown(argparse.ArgumentDefaultsHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        if isinstance(action.default, list):
            return f"{action.help} (default: {' '.join(action.default)})"
        return action.help if action.default is None else super()._get_help_string(action)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _choices(what: str, words: Sequence[str], known: Sequence[str]) -> list[str]:
    """Separated by spaces or commas."""
    chosen = list(dict.fromkeys(",".join(words).split(",")))
    for choice in chosen:
        require_choice(what, choice, known)
    return chosen


def _severities(words: Sequence[str]) -> list[int]:
    return [int(level) for level in _choices("severity", words, list("12345"))]
