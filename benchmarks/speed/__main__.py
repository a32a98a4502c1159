"""Times xflax beside PyTorch Transformers, and prints the results as Markdown.

    python benchmarks/speed --data DIR [--only udpos tag ...]

docs/performance.md gives the method. It uses a GPU if PyTorch has one.
"""

import argparse
import os
import platform
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from process import Process
from work import WORK, Options, Setup, Work, locate

from xflax.errors import UserError

OTHER_ROWS = {"start": "udpos", "pipeline": "panx", "prepare": "xnli"}
PAIR_COUNTS = (40_000, 400_000)
MEMORY_TARGET = 0.6
# On a GPU a step is too short to time alone.
GPU_REPEATS = 20
# Another library for the peer's matrix products is used only if it is this much faster.
WORTHWHILE = 1.15
ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TQDM_DISABLE": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Both sides share the GPU.
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages spare PyTorch most of its page faults.
}


@dataclass
class Report:
    options: Options
    matrix_rate: float
    # The peer in the main columns, and one that is timed beside it, if any.
    variant: str
    other_variant: str | None
    rows: list[list[str]] = field(default_factory=list)
    figures: list[list[str]] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)

    def compare(self, work: Work) -> None:
        options, kind = self.options, "Training" if work.trains else "Search" if work.task == "mconala" else "Inference"
        with Process(f"ours.{kind}", work, options) as ours, Process(f"peer.{kind}", work, options) as peer:
            setup = ours.call("setup")
            peer.call("load", setup)
            peer.call("use", self.variant)
            peer.call("warm_up")
            turns = [(self._run(ours, number), self._run(peer, number)) for number in range(options.rounds)]
            mine, theirs = ([turn[side][0] for turn in turns] for side in (0, 1))
            if work.trains:
                self._add_training_figures(work, setup.details, ours.call("peak_bytes"), peer.call("peak_bytes"))
            else:
                self._check_outputs(work, setup, turns[0][0][1], turns[0][1][1])
            share = f"{sum(setup.flops) / sum(mine) / self.matrix_rate:.0%}" if setup.flops else ""
            for name, target, arguments in _peers(work):
                if arguments:
                    peer.call("use", self.variant)
                    theirs = [self._run(peer, number, *arguments)[0] for number in range(options.rounds)]
                ratio, others = sum(theirs) / sum(mine), self._other_ratio(peer, mine, arguments)
                # The library that is faster on one product may be slower on a whole step.
                judged = min([ratio, *others]) if self.other_variant == "stock" else ratio
                verdict = f"{target}x {'met' if judged >= target else 'missed'}" if target else "none"
                row = [work.title, name, _spread(mine), _spread(theirs), f"{ratio:.2f}x", verdict]
                self.rows.append([*row, *(f"{other:.2f}x" for other in others), share])
                print(" | ".join(self.rows[-1]), file=sys.stderr, flush=True)

    def time_to_first_step(self) -> None:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("nothing compiled yet", "compile cache filled"):
                started = time.perf_counter()
                with Process("ours.Training", WORK["udpos"], self.options, environment={"XFLAX_CACHE": cache}) as ours:
                    ours.call("peak_bytes")  # Answered once the first step is done.
                    seconds = time.perf_counter() - started
                self.figures.append([f"Start of the process to end of udpos's first step, {state}", f"{seconds:.0f} s"])

    def pipeline_rate(self) -> None:
        with Process("feeding.Feeding", "panx", self.options) as process:
            rate, has_tensorflow = process.call("tokens_per_second")
        name = f"Input pipeline alone on panx, {'with' if has_tensorflow else 'without'} tf.data"
        self.figures.append([name, f"{rate / 1e6:.1f}M real tokens a second (1M {'met' if rate >= 1e6 else 'missed'})"])

    def preparation(self) -> None:
        for count in PAIR_COUNTS:
            with Process("feeding.Feeding", "xnli", self.options) as process:
                seconds, added = process.call("prepare", count)
            self.figures.append([f"Preparing {count:,} xnli pairs", f"{seconds:.1f} s, {added / 1e6:,.0f} MB"])

    def tables(self) -> Iterator[str]:
        other = [f"Against {self.other_variant} PyTorch"] if self.other_variant else []
        heading = ["Work", "Peer", "xflax, s", "Peer, s", "Speed-up", "Target", *other, "Share of matrix rate"]
        for rows, names in ((self.rows, heading), (self.figures, ["Measure", "Result"])):
            if rows:
                yield "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))

    def _run(self, side: Process, number: int, *arguments: str) -> tuple[float, Any]:
        if self.options.is_gpu:  # A GPU's libraries choose their kernels on first seeing a shape.
            side.call("run", number, 1, *arguments)
        return side.call("run", number, GPU_REPEATS if self.options.is_gpu else 1, *arguments)

    def _other_ratio(self, peer: Process, mine: list[float], arguments: tuple[str, ...]) -> list[float]:
        """On a CPU, from the middle round alone."""
        if not self.other_variant:
            return []
        peer.call("use", self.other_variant)
        numbers = range(len(mine)) if self.options.is_gpu else [len(mine) // 2]
        if self.other_variant == "compiled":
            for number in numbers:
                peer.call("run", number, 2, *arguments)
        return [sum(self._run(peer, n, *arguments)[0] for n in numbers) / sum(mine[n] for n in numbers)]

    def _add_training_figures(self, work: Work, details: dict[str, Any], mine: int, theirs: int) -> None:
        verdict = "met" if mine / theirs <= MEMORY_TARGET else "missed"
        memory = f"{mine / 1e9:.1f} GB against {theirs / 1e9:.1f} GB: {mine / theirs:.2f}x ({MEMORY_TARGET}x {verdict})"
        padding = f"{details['padding']:.0%} against {details['peer_padding']:.0%}"
        self.figures += [[f"Peak memory, {work.title}", memory], [f"Padding over a run, {work.title}", padding]]

    def _check_outputs(self, work: Work, setup: Setup, mine: Any, theirs: Any) -> None:
        if padding := setup.details.get("padding"):
            self.figures.append(
                [f"Our padding, {work.title}", "{:.0%} as timed, {:.0%} on the whole file".format(*padding)]
            )
        equal = _agreement(setup.family, mine, theirs, 2e-3 if self.options.precision == "float32" else 0.1)
        self.figures.append([f"Outputs that equal the peer's, {work.title}", f"{equal.sum():,} of {equal.size:,}"])
        # Rounding may break a tie between labels the other way, and in bfloat16 it often does.
        if equal.mean() < (0.999 if self.options.precision == "float32" else 0.5):
            self.disagreements.append(work.title)


def _peers(work: Work) -> Iterator[tuple[str, float | None, tuple[str, ...]]]:
    """Each way to run the peer: its name, the target, and the arguments of its `run`."""
    if not work.trains:
        yield "`generate`" if work.task == "mconala" else "length-sorted batches", work.target, ()
        return
    yield "dynamic padding", work.target, ()
    if work.padded_target:
        yield f"padded to {work.max_length}", work.padded_target, ("padded",)
    if work.grouped:
        yield "grouped by length", None, ("grouped",)


def _agreement(family: str, mine: Any, theirs: Any, tolerance: float) -> np.ndarray:
    if family == "generate":
        return np.array(mine) == np.array(theirs)
    if family == "tag":
        return mine["label"] == theirs
    if family == "span":
        (starts,) = np.nonzero(mine["score"] > -1e29)
        scores = theirs[starts, 0] + theirs[starts + mine["extent"][starts], 1]
        return np.isclose(mine["score"][starts], scores, tolerance, tolerance)
    values = mine["vectors"][:, 0] if family == "retrieve" else mine["logits"]
    return np.linalg.norm(values - theirs, axis=1) <= tolerance * np.linalg.norm(theirs, axis=1)


def _spread(seconds: Sequence[float]) -> str:
    digits = 2 if min(seconds) > 0.2 else 4
    return f"{statistics.median(seconds):.{digits}f} ({min(seconds):.{digits}f}-{max(seconds):.{digits}f})"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/speed", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    rows, files = [*WORK, *OTHER_ROWS], "\n".join(work.file for work in WORK.values())
    parser.add_argument("--data", type=Path, required=True, help=f"a folder that holds, at any depth:\n{files}")
    parser.add_argument("--only", nargs="+", choices=rows, default=rows, metavar="ROW", help=" ".join(rows))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", help="3, or on a GPU 9")
    parser.add_argument("--model", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--cloze-model", default="FacebookAI/roberta-base")
    parser.add_argument("--bart", default="facebook/bart-base")
    parser.add_argument("--cpu", action="store_true", help="even if there is a GPU")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="float32, or on a GPU bfloat16")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, as on a GPU")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; pin it to one core with taskset")
    return parser.parse_args()


def main() -> int:
    given = _parse()
    for name in given.only:
        locate(WORK[OTHER_ROWS.get(name, name)], given.data)
    os.environ.update(ENVIRONMENT | ({"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""} if given.cpu else {}))
    with Process("peer.Hardware") as hardware:
        is_gpu = hardware.call("has_gpu")
    precision, rounds = given.precision or ("bfloat16" if is_gpu else "float32"), given.rounds or (9 if is_gpu else 3)
    options = Options(given.data, given.model, given.cloze_model, given.bart, is_gpu, precision, rounds, given.cpu_time)
    with Process("peer.Machine", options) as peer:
        rates, peer_versions = peer.call("matrix_rates"), peer.call("describe")
    with Process("ours.Machine", options) as ours:
        our_rate, versions = ours.call("matrix_rate"), ours.call("describe")
    variant = "oneDNN" if rates.get("oneDNN", 0) > WORTHWHILE * rates["stock"] else "stock"
    other = "compiled" if is_gpu or given.compile else None if variant == "stock" else "stock"
    report = Report(options, max(our_rate, *rates.values()), variant, other)
    measures = {"start": report.time_to_first_step, "pipeline": report.pipeline_rate, "prepare": report.preparation}
    for name in given.only:
        if name in WORK:
            report.compare(WORK[name])
        else:
            measures[name]()
    peer_rates = ", ".join(f"PyTorch's {name} {rate / 1e9:,.0f}" for name, rate in rates.items())
    print(f"{_processor()}, {versions}, {peer_versions}. {given.model} in {precision}.")
    print(f"Matrix rates in GFLOP/s: XLA {our_rate / 1e9:,.0f}, {peer_rates}. The peer uses {variant} products.")
    clock = "CPU seconds" if given.cpu_time else "Seconds"
    print(f"{clock} are the median (range) of {rounds} rounds, and speed-ups are ratios of their sums.\n")
    print("\n\n".join(report.tables()))
    if report.disagreements:
        print(f"\nThe two sides disagree on: {', '.join(report.disagreements)}.")
    return bool(report.disagreements)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
