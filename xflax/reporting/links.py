"""Links from a page to the pages of its runs."""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from xflax import files
from xflax.reporting.runs import Run

PAGE = "report.html"


def link_to(run: Run, home: Path) -> str | None:
    """From a page in `home`. There is none where it would spell out a local path, or lead nowhere."""
    root, base = (PurePosixPath(path if files.is_remote(path) else os.path.abspath(path)) for path in (run.root, home))
    if root == base or not root.is_relative_to(base) or not (run.root / PAGE).exists():
        return None
    way = root.relative_to(base).as_posix()
    # A cell of the first release has the values of its axes in its folder's name, with _ for each slash.
    if len(base.parts) == 1 or re.search(r"=_[^/]*_", way):
        return None
    return quote(f"{way}/{PAGE}", safe="/=,+")
