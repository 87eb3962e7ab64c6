"""`retta corrupt` and `retta download`, which put a data set on the disk."""

import argparse
import sys

from retta.cli.tools.options import Arguments, Run, choices, path, severities
from retta.data.domain import ALL_CORRUPTIONS, GROUPS
from retta.errors import require_range


def corrupt(parser: argparse.ArgumentParser) -> Run:
    """Turn a folder of images into a tree that data=imagenet_c reads."""
    parser.add_argument("source", type=path, help="images, in class folders if labelled")
    parser.add_argument("output", type=path)
    parser.add_argument("--corruption", nargs="+", default=["all"], help="names or families")
    parser.add_argument("--severity", nargs="+", default=["1,2,3,4,5"], help="from 1 to 5")
    parser.add_argument(
        "--size", type=int, default=224, help="of the images; up to 64 gets CIFAR-C's strengths"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the noise")
    parser.add_argument("--skip-damaged", action="store_true")

    def run(arguments: Arguments) -> None:
        groups = {name: (name,) for name in ALL_CORRUPTIONS} | GROUPS
        chosen = choices("corruption", arguments.corruption, list(groups))
        corruptions = list(dict.fromkeys(name for group in chosen for name in groups[group]))
        levels = severities(arguments.severity)
        require_range("--size", arguments.size, 16, 1024)
        from retta.data.generate import write_corrupted_tree

        images, skipped = write_corrupted_tree(
            *(arguments.source, arguments.output, corruptions, levels),
            *(arguments.size, arguments.seed, arguments.skip_damaged),
        )
        for problem in skipped:
            print(f"Skipped: {problem}", file=sys.stderr)
        folders = len(corruptions) * len(levels)
        print(f"{arguments.output}: {folders} folder(s) of {images} images; {len(skipped)} skipped")

    return run


def download(parser: argparse.ArgumentParser) -> Run:
    """Fetch, verify and unpack a data set. It is safe to interrupt and repeat."""
    parser.add_argument(
        "name", help="imagenet_c, imagenet_r, imagenet_a, imagenet_v2, cifar10_c, ..."
    )
    parser.add_argument("folder", type=path, nargs="?", help="by default $RETTA_DATA")
    parser.add_argument("--severity", nargs="+", default=["5"], help="ImageNet-C's, to unpack")
    parser.add_argument("--only", nargs="+", help="ImageNet-C's archives: noise blur ... extra")
    parser.add_argument("--mirror", metavar="URL", help="a folder with the same archives")
    parser.add_argument("--keep-archives", action="store_true")

    def run(arguments: Arguments) -> None:
        from retta.data.download import default_folder, fetch_data_set

        place = fetch_data_set(
            arguments.name,
            arguments.folder or default_folder(),
            severities(arguments.severity),
            arguments.only and ",".join(arguments.only).split(","),
            arguments.mirror,
            arguments.keep_archives,
        )
        print(f"Ready: retta data={arguments.name} data.root={place}")

    return run
