"""The subcommands. Each adds its options to a parser and returns the function that runs it.

That function imports what it needs, so the light ones start at once.
"""

import argparse
from collections.abc import Sequence

from retta.cli.tools import bench, data, doctor, reports, status, train

TOOLS = {
    "report": reports.report,
    "status": status.status,
    "corrupt": data.corrupt,
    "download": data.download,
    "train": train.train,
    "bench": bench.bench,
    "doctor": doctor.doctor,
}


def run_tool(arguments: Sequence[str]) -> int:
    tool = TOOLS[arguments[0]]
    parser = argparse.ArgumentParser(
        f"retta {arguments[0]}", description=tool.__doc__, formatter_class=_DefaultsShown
    )
    run = tool(parser)
    return run(parser.parse_args(arguments[1:])) or 0


class _DefaultsShown(argparse.ArgumentDefaultsHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        if isinstance(action.default, list):
            return f"{action.help} (default: {' '.join(action.default)})"
        return action.help if action.default is None else super()._get_help_string(action)
