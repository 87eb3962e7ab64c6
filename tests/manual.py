"""Reading the code in the manual's pages."""

import re
from pathlib import Path

FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks_in(page, language):
    return [code for kind, code in FENCED.findall(page.read_text()) if kind == language]


def write_files_of(page):
    """A block that begins with a file's name, as a comment, is that file."""
    for _, code in FENCED.findall(page.read_text()):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            Path(named[1]).parent.mkdir(exist_ok=True)
            Path(named[1]).write_text(code)
