"""Measures xflax's speed targets, each as a ratio to a peer on the same machine. docs/figures.md has the method."""

import argparse
import json
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from contests import KINDS, OURS, Contest
from random_model import SIZES, write_model
from work import LONG_RUN, ROOT, ROWS, Job, Row, locate

from xflax.errors import UserError
from xflax.gin_files import load_experiments

_LEAST_STEPS = 30
_GPU_TIMEOUT = 150
_HEADING = "| Work | Beside | xflax, s | Peer, s | Result | Target |\n|---|---|---|---|---|---|"


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/speed", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    add, files = parser.add_argument, "\n".join(dict.fromkeys(row.file for row in ROWS.values()))
    add("--data", type=Path, required=True, metavar="DIR", help=f"a folder that holds, at any depth:\n{files}")
    add(
        "--only", nargs="+", choices=["cpu", "gpu", *ROWS], metavar="ROW", help=f"cpu, gpu, or some of {' '.join(ROWS)}"
    )
    add("--side", choices=["ours", "peer"], help="time one side alone")
    add("--set", action="append", default=[], metavar="BINDING", help="a gin binding for xflax")
    add("--steps", type=int, metavar="N", help=f"in place of each training row's own; at least {_LEAST_STEPS}")
    add("--json", type=Path, metavar="FILE", help="written anew after each row")
    add("--model", default="FacebookAI/xlm-roberta-base", help="for random weights, only its config and tokenizer")
    add("--cloze-model", default="FacebookAI/roberta-base")
    add("--modernbert-model", default="answerdotai/ModernBERT-base", help="only its config and tokenizer")
    add("--baseline", type=Path, metavar="DIR", help="the baseline commit's files (default: from git)")
    add("--timeout", type=float, metavar="SECONDS", help=f"for each stage of a peer (default: {_GPU_TIMEOUT} on a GPU)")
    add(
        "--rehearse", action="store_true", help="on the CPU, with tiny models and little data: the figures mean nothing"
    )
    given = parser.parse_args(argv)
    if given.steps is not None and given.steps < _LEAST_STEPS:
        parser.error(f"--steps must be at least {_LEAST_STEPS}")
    return given


def make_jobs(given: argparse.Namespace, models: Path) -> dict[str, Job]:
    """Also writes the random models that they need."""
    wanted = given.only or ["gpu" if shutil.which("nvidia-smi") else "cpu"]
    rows = {name: row for name, row in ROWS.items() if name in wanted or name.partition("-")[0] in wanted}
    paths, jobs, random = {name: locate(row, given.data) for name, row in rows.items()}, {}, {}
    for name, row in rows.items():
        option = "model" if row.model in SIZES else row.model
        option = "modernbert_model" if row.architecture == "modernbert" else option
        model, size = getattr(given, option), "tiny" if given.rehearse else row.model
        if size in SIZES:
            folder = models / f"{option}-{row.architecture}-{size}"
            random[folder], model = (model, folder, size, row.architecture), folder
        own = _bindings(row, given, str(model), paths[name].parents[row.file.count("/")])
        bindings = (*own, *(LONG_RUN if row.kind == "steps" else ()), *given.set)
        (experiment,) = load_experiments([str(ROOT / f"configs/{row.config}.gin")], bindings)
        jobs[name] = Job(row, paths[name], bindings, own, experiment, row.is_gpu and not given.rehearse)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda arguments: write_model(*arguments), random.values()))
    return jobs


def _bindings(row: Row, given: argparse.Namespace, model: str, data: Path) -> tuple[str, ...]:
    settings: dict[str, Any] = {"Model.name": model, "Data.folder": str(data), "Data.download": False}
    if row.kind != "recipe":
        settings |= {"Run.languages": [row.language], "Run.limit": row.limit, "Train.eval_every": 0}
    if row.kind != "inference":
        settings["Train.steps"] = given.steps or (_LEAST_STEPS if given.rehearse else row.steps)
    if given.rehearse:
        settings |= {"Run.limit": 64, "Train.batch_size": 4, "Train.eval_every": 20 * (row.kind == "recipe")}
    return tuple(f"{name}={value!r}" for name, value in settings.items() if value is not None)


def run(contests: Sequence[Contest]) -> Iterator[Contest]:
    """A GPU's rows load and compile at once, and then take turns. A cold one comes after them, alone."""
    together = [one for one in contests if one.job.row.is_gpu and one.job.row.kind != "recipe"]
    pool = ThreadPoolExecutor(len(contests))
    try:
        for group in (together, *([one] for one in contests if one not in together)):
            for one in pool.map(lambda one: one.prepare() or one, group):
                one.say("ready")
            for one in group:
                with one.processes:
                    one.measure()
                yield one
    finally:
        for one in contests:
            one.processes.close()


def lines(contest: Contest) -> Iterator[str]:
    row, peer, ratio = contest.job.row, contest.fastest_peer, contest.ratio
    seconds = [f"{contest.seconds[name]:.4g}" if name in contest.seconds else "" for name in (OURS, peer)]
    yield _line(row.title, peer or "", *seconds, *_verdict(ratio, row.target, "{:.2f}x", "{:g}x"))
    if row.mfu_target and OURS in contest.seconds:
        mfu = _verdict(contest.details[OURS].get("mfu"), row.mfu_target, "{:.1%}", "{:.0%}")
        yield _line("GPU: MFU on real tokens, QA, large", "the data sheet", "", "", *mfu)


def notes(contest: Contest) -> Iterator[str]:
    title = contest.job.row.title
    if "agreement" in contest.details:
        yield f"{title}: {contest.details['agreement']:.2%} of the outputs agree."
    for name, cause in contest.failures.items():
        yield f"{title}: {name} failed: {cause}."


def _verdict(value: float | None, target: float, form: str, target_form: str) -> tuple[str, str]:
    if value is None:
        return "unmeasured", target_form.format(target)
    return form.format(value), f"{target_form.format(target)} {'met' if value >= target else '**missed**'}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores"


def main(argv: Sequence[str] | None = None) -> int:
    given, done, results = parse(argv), [], {}
    sides, baseline = (given.side,) if given.side else ("ours", "peer"), given.baseline and given.baseline.resolve()
    if baseline and not (baseline / "xflax" / "launch.py").exists():
        raise UserError(f"{baseline} holds no xflax/launch.py. Give --baseline the root of a checkout.")
    with tempfile.TemporaryDirectory() as models:
        contests = [
            KINDS[job.row.kind](name, job, sides, given.timeout or (_GPU_TIMEOUT if job.on_gpu else None), baseline)
            for name, job in make_jobs(given, Path(models)).items()
        ]
        for one in run(contests):
            done.append(one)
            print(*lines(one), *notes(one), json.dumps(one.details), sep="\n", file=sys.stderr, flush=True)
            results[one.name] = {"ratio": one.ratio, "target": one.job.row.target, "seconds": one.seconds}
            results[one.name] |= {"failures": one.failures, "details": one.details, "bindings": one.job.bindings}
            if given.json:
                given.json.write_text(json.dumps({"processor": _processor(), "rows": results}, indent=1) + "\n")
    print(f"{_processor()}.{' A rehearsal.' if given.rehearse else ''}\n\n{_HEADING}")
    print(*(line for one in done for line in lines(one)), "", *(note for one in done for note in notes(one)), sep="\n")
    return any(one.failures for one in done)


if __name__ == "__main__":
    # Workers are killed, which leaves tqdm's lock for the tracker to remove.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    try:
        sys.exit(main())
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
