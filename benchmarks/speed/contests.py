"""Each kind of row. `prepare` loads and compiles, and may run beside others. `measure` has the machine to itself."""

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from process import Failure, Process
from timed_run import Run, environment_of, fetch_baseline, step_seconds
from work import BASELINE, CPU_BATCH_TOKENS, Job, Setup

OURS = "xflax"
_GPU_BATCH_TOKENS = (8192, 16_384, 32_768, 65_536)
_GPU_ROUNDS = 3
_PEER_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages spare PyTorch most of its page faults.
    "TORCHINDUCTOR_COMPILE_THREADS": "4",  # Several processes compile at once.
}


@dataclass(eq=False)
class Contest:
    name: str
    job: Job
    # "ours", "peer" or both.
    sides: tuple[str, ...]
    # Seconds that a peer may take to get ready, and again to run.
    timeout: float | None = None
    baseline: Path | None = None
    # By contestant: xflax, and each way of running the peer.
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    processes: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def prepare(self) -> None:
        """A row that is timed from the start of its processes has nothing to prepare."""

    def measure(self) -> None:
        raise NotImplementedError

    @property
    def fastest_peer(self) -> str | None:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        peer = self.fastest_peer
        return self.seconds[peer] / self.seconds[OURS] if peer and OURS in self.seconds else None

    def say(self, text: str) -> None:
        print(f"{time.strftime('%X')} {self.name}: {text}", file=sys.stderr, flush=True)

    def _note(self, name: str, seconds: float) -> None:
        self.seconds[name] = seconds
        self.say(f"{name} {seconds:.4g} s")

    @contextlib.contextmanager
    def _surviving(self, *names: str) -> Iterator[None]:
        """A failure is put down to those of `names` that have no figure yet."""
        try:
            yield
        except Failure as failure:
            for name in names:
                if name not in self.seconds and name not in self.failures:
                    self.failures[name] = str(failure)
                    self.say(f"{name} failed: {failure}")

    def _runs(self, side: str, name: str) -> bool:
        return side in self.sides and name not in self.failures

    def _peer(self, kind: str) -> Process:
        return self.processes.enter_context(Process(kind, environment_of(self.job) | _PEER_ENVIRONMENT))

    def _ours(self, job: Job) -> Process:
        process = self.processes.enter_context(Process("ours.Side", environment_of(job) | {"TQDM_DISABLE": "1"}))
        process.call("start")
        return process


class BesideBaseline(Contest):
    def measure(self) -> None:
        if "ours" in self.sides:
            with self._surviving(OURS), Run(self.job, cold=True) as run:
                self._time(OURS, run)
        if "peer" in self.sides:
            with self._surviving(BASELINE), tempfile.TemporaryDirectory() as scratch:
                root = self.baseline or fetch_baseline(Path(scratch, "baseline"))
                with Run(replace(self.job, bindings=self.job.baseline_bindings), root, cold=True) as run:
                    self._time(BASELINE, run)

    def _time(self, name: str, run: Run) -> None:
        self.details[name] = training = run.training()
        self._note(name, step_seconds(training, 1) if self.job.row.kind == "host" else run.scores()[0])


class Recipe(Contest):
    def measure(self) -> None:
        if "ours" in self.sides:
            with self._surviving(OURS), Run(self.job, cold=True) as run:
                seconds, scores = run.scores()
                self.details[OURS] = run.training() | {"languages": len(scores["f1"]), "score": scores["avg_metric"]}
                self._note(OURS, seconds)
        if "peer" in self.sides:
            with self._surviving("eager"), tempfile.TemporaryDirectory() as out:
                started = time.perf_counter()
                with self._peer("peer_recipe.Recipe") as peer:
                    timeout = self.timeout and 2 * self.timeout
                    self.details["eager"] = peer.call("scores", self.job, Path(out), timeout=timeout)
                    self._note("eager", time.perf_counter() - started)


class Steps(Contest):
    def prepare(self) -> None:
        if "ours" in self.sides:
            self._run = self.processes.enter_context(Run(self.job, held=True))
        # For each of the peer's processes, by whether it compiles: its variants, and whether each replays graphs.
        self._variants = {False: {"dynamic padding": False}} if "peer" in self.sides else {}
        if self._variants and self.job.row.is_gpu:
            compiled = {"torch.compile": False, "torch.compile in CUDA graphs": True}
            self._variants = {False: {"dynamic padding": False, "CUDA graphs": True}, True: compiled}
        self._peers = {compiles: self._peer("peer.Training") for compiles in self._variants}
        everyone = [name for variants in self._variants.values() for name in variants]
        with self._surviving(OURS, *everyone):
            planning = replace(self.job, on_gpu=False)
            with self._ours(planning) as planner:
                setup = replace(planner.call("steps", planning), job=self.job)
            self._tokens = statistics.fmean(setup.tokens.lengths[members].sum() for members in setup.batches)
            self._prepare_peers(setup)
        if self._runs("ours", OURS):
            with self._surviving(OURS):
                self._run.wait_until_held()

    def measure(self) -> None:
        for compiles, variants in self._variants.items():
            # After a failed capture a process cannot use the GPU again, so the variants go in order of risk.
            with self._surviving(*variants), self._peers[compiles] as peer:
                for name, graphs in variants.items():
                    if self._runs("peer", name):
                        self._note(name, peer.call("run", graphs, timeout=self.timeout))
        if self._runs("ours", OURS):
            with self._surviving(OURS):
                self._run.release()
                self.details[OURS] = training = self._run.training()
                self._note(OURS, step_seconds(training, self._tokens))

    def _prepare_peers(self, setup: Setup) -> None:
        for compiles, peer in self._peers.items():
            with self._surviving(*self._variants[compiles]):
                self.details["peer"] = peer.call("describe")
                peer.ask("prepare", setup, compiles)
        for compiles, peer in self._peers.items():
            with self._surviving(*self._variants[compiles]):
                self.details["peer's matrix library"] = peer.answer(self.timeout)


class Inference(Contest):
    def prepare(self) -> None:
        sizes = _GPU_BATCH_TOKENS if self.job.row.is_gpu else (CPU_BATCH_TOKENS,)
        self._sizes = {f"sorted batches of {size:,} tokens": size for size in sizes if "peer" in self.sides}
        self._theirs = self._peer("peer.Inference") if self._sizes else None
        with self._surviving(OURS, *self._sizes):
            self._mine = self._ours(self.job)
            setup = self._mine.call("inference", self.job)
            self._family, self.details["tokens"] = setup.family, int(setup.tokens.lengths.sum())
            if "ours" in self.sides:
                self._mine.ask("warm_up")
            if self._theirs:
                with self._surviving(*self._sizes):
                    self.details["peer"] = self._theirs.call("describe")
                    library = self._theirs.call("prepare", setup, sizes, timeout=self.timeout)
                    self.details["peer's matrix library"] = library
            if "ours" in self.sides:
                with self._surviving(OURS):
                    self._mine.answer()

    def measure(self) -> None:
        mine = theirs = None
        if self._runs("ours", OURS):
            with self._surviving(OURS):
                mine = self._rounds(OURS, self._mine)
        for name, size in self._sizes.items():
            if self._runs("peer", name):
                with self._surviving(name):
                    theirs = self._rounds(name, self._theirs, size)
        if mine is not None and theirs is not None:
            self.details["agreement"] = float(agreement(self._family, mine, theirs, self.job.on_gpu).mean())
            # Rounding may break a tie between labels the other way. With random weights in bfloat16 it often does.
            if not self.job.on_gpu and self.details["agreement"] < 0.999:
                self.failures["agreement"] = "the two sides' outputs differ"

    def _rounds(self, name: str, process: Process, *arguments: int) -> Any:
        count = _GPU_ROUNDS if self.job.row.is_gpu else 1
        rounds = [process.call("predict", *arguments, timeout=self.timeout) for _ in range(count)]
        self._note(name, statistics.median(seconds for seconds, _ in rounds))
        return rounds[0][1]


def agreement(family: str, mine: dict[str, np.ndarray], theirs: np.ndarray, is_bfloat16: bool) -> np.ndarray:
    tolerance = 0.1 if is_bfloat16 else 2e-3
    if family == "tag":
        return mine["label"] == theirs
    if family == "span":
        (starts,) = np.nonzero(mine["score"] > -1e29)
        scores = theirs[starts, 0] + theirs[starts + mine["extent"][starts], 1]
        return np.isclose(mine["score"][starts], scores, tolerance, tolerance)
    return np.linalg.norm(mine["logits"] - theirs, axis=1) <= tolerance * np.linalg.norm(theirs, axis=1)


KINDS = {"cold": BesideBaseline, "host": BesideBaseline, "steps": Steps, "inference": Inference, "recipe": Recipe}
