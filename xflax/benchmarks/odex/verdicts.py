"""Runs a program once, and keeps its verdict in the cache.

Not beside the predictions: files that come with someone's completions must not say which of them pass.
"""

import contextlib
import sys
from collections.abc import Sequence
from hashlib import sha256
from os import cpu_count
from pathlib import Path

from xflax import files
from xflax.config import Execution
from xflax.formats.text import read_json
from xflax.metrics.programs import TIMED_OUT, Program, Runner
from xflax.progress import log, progress_bar

# More would slow one another towards the time limit, and each may take Execution.megabytes.
_MOST_WORKERS = 4
# By cache file. A busy machine may be why a program timed out, so only this process remembers that.
_timed_out: dict[Path, dict[str, str]] = {}


def check_execution(settings: Execution) -> None:
    _runner(settings).check("Execution.isolation = 'none'")


def verdicts_of(programs: Sequence[Program], settings: Execution, language: str, what: str) -> list[str]:
    runner = _runner(settings)
    path = files.cache_folder("verdicts") / runner.digest()[:32] / f"odex-{language}.json"
    known = _stored(path) | _timed_out.get(path, {})
    keys = [sha256(ascii(program).encode()).hexdigest()[:32] for program in programs]
    if new := {key: program for key, program in zip(keys, programs, strict=True) if key not in known}:
        check_execution(settings)
        if settings.isolation == "none":
            log.warning(f"odex {language}: the {what} run with no isolation.")
        verdicts = runner.verdicts(list(new.values()), min(cpu_count() or 1, _MOST_WORKERS))
        try:
            with contextlib.closing(verdicts), progress_bar(f"odex {language} {what}", len(new), "programs") as bar:
                for key, verdict in zip(new, verdicts, strict=True):
                    known[key] = verdict
                    bar.update()
        finally:
            # What another process has stored meanwhile stays as it is.
            known |= _stored(path)
            late = _timed_out.setdefault(path, {})
            late |= {key: verdict for key, verdict in known.items() if verdict == TIMED_OUT}
            files.write_json(path, {key: verdict for key, verdict in known.items() if verdict != TIMED_OUT})
    return [known[key] for key in keys]


def _stored(path: Path) -> dict[str, str]:
    return read_json(path) if path.exists() else {}


def _runner(settings: Execution) -> Runner:
    return Runner(
        isolation=settings.isolation,
        python=settings.python or sys.executable,
        timeout=float(settings.seconds),
        memory_limit=settings.megabytes << 20,
        process_limit=settings.processes,
    )
