"""Notes and progress bars. Both go to stderr, so that stdout holds only results."""

import logging
import re
import sys
from typing import Any

log = logging.getLogger("xflax")

# Every redraw lengthens a log file.
_LOG_SECONDS = 20
_CURSOR_MOVES = re.compile(r"\r|\x1b\[A")


class _LabelledLines:
    """A stream for processes that share stderr: whole lines, each saying whose it is."""

    label = ""

    def write(self, text: str) -> None:
        lines = filter(str.strip, _CURSOR_MOVES.sub("", text).splitlines())
        sys.stderr.write("".join(f"[{self.label}] {line.rstrip()}\n" for line in lines))
        self.flush()

    def flush(self) -> None:
        sys.stderr.flush()


_lines = _LabelledLines()


def label_lines(label: str) -> None:
    """From now on, notes start with `label`, and a bar is a line now and then."""
    _lines.label = label


def progress_bar(description: str, total: int | None, unit: str, **options: Any) -> Any:
    """A bar with the time left. It shows only when the xflax logger shows notes."""
    from tqdm import tqdm

    style: dict[str, Any] = {"file": sys.stderr, "dynamic_ncols": True}
    if _lines.label:
        style = {"file": _lines, "ncols": 0, "delay": _LOG_SECONDS}
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        mininterval=0.2 if sys.stderr.isatty() and not _lines.label else _LOG_SECONDS,
        disable=not log.isEnabledFor(logging.INFO),
        **style | options,
    )


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        if _lines.label:
            _lines.write(prefix + record.getMessage())
        else:
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_notes() -> None:
    """For commands. A program that imports xflax configures the logger itself."""
    log.setLevel(logging.INFO)
    if not any(isinstance(handler, _AboveBars) for handler in log.handlers):
        log.addHandler(_AboveBars())
    log.propagate = False
