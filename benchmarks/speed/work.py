"""The benchmark's work, and what the two sides hand each other. Imports neither JAX nor PyTorch."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xflax.benchmarks.registry import find_task, open_folder
from xflax.benchmarks.task import Task
from xflax.errors import UserError
from xflax.formats.code_pairs import read_pairs
from xflax.formats.conllu import read_conllu

# One sequence's columns by name.
Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class Options:
    data: Path
    model: str
    cloze_model: str
    bart: str
    is_gpu: bool
    precision: str
    rounds: int
    cpu_time: bool

    def now(self) -> float:
        return time.process_time() if self.cpu_time else time.perf_counter()


@dataclass(frozen=True, kw_only=True)
class Work:
    title: str
    task: str
    # Looked for anywhere under --data.
    file: str
    target: float
    trains: bool = False
    max_length: int = 128
    # A CPU's batch, if 32 would be too slow or large there.
    cpu_batch_size: int = 32
    language: str = "en"
    # The peer is also timed padded to max_length, or with batches grouped by length.
    padded_target: float | None = None
    grouped: bool = False


WORK = {
    "udpos": Work(
        title="udpos training",
        task="udpos",
        file="en_ewt-ud-dev.conllu",
        target=2.5,
        trains=True,
        padded_target=9,
        grouped=True,
    ),
    "panx": Work(
        title="panx training", task="panx", file="panx/en/train", target=2.5, trains=True, padded_target=9, grouped=True
    ),
    "xnli": Work(title="xnli training", task="xnli", file="xnli/train-en.tsv", target=1.5, trains=True),
    "qa": Work(
        title="QA training",
        task="xquad",
        file="train-v1.1.json",
        target=1.3,
        trains=True,
        max_length=384,
        cpu_batch_size=8,
    ),
    "tag": Work(title="Tagging inference", task="udpos", file="en_ewt-ud-test.conllu", target=1.1),
    "answer": Work(title="QA inference", task="xquad", file="xquad.en.json", target=1.1, max_length=384),
    "tatoeba": Work(
        title="Tatoeba inference", task="tatoeba", file="tatoeba.deu-eng.deu", target=1.1, max_length=512, language="de"
    ),
    "cloze": Work(
        title="Cloze",
        task="cloze_maxmin",
        file="cloze-maxmin/cloze_test_words.txt",
        target=1.1,
        max_length=512,
        language="python",
    ),
    "bart": Work(title="BART beam search", task="mconala", file="conala-test.json", target=1.5),
}


@dataclass(frozen=True)
class Setup:
    """What the peer needs to do the same work."""

    model: str
    family: str
    labels: int
    # Each round's batches, and the arithmetic that its real tokens need.
    rounds: list[list[list[Example]]]
    flops: list[float]
    # Our newly drawn head, by PyTorch's names, so that outputs compare.
    head: dict[str, np.ndarray]
    # Whatever else the family needs.
    details: dict[str, Any]


def locate(work: Work, data: Path) -> Path:
    if (path := min(data.rglob(work.file), default=None)) is None:
        raise UserError(f"{data} holds no {work.file}, which '{work.title}' reads. Add it, or choose rows with --only.")
    return path


def read(work: Work, data: Path) -> tuple[Task, Any]:
    """The task, with its labels, and the examples."""
    path, task = locate(work, data), find_task(work.task)
    if path.suffix == ".conllu":
        return task, read_conllu([path], work.language, task.labels)
    if work.task == "mconala":
        return task, [pair.intent for pair in read_pairs(path)]
    folder = open_folder(task, path.parents[work.file.count("/")])
    examples = task.read(folder, "train" if work.trains else "test", work.language)
    if task.read_labels:
        task = replace(task, labels=task.read_labels(folder))
    return task, list(examples.foreign.values()) if task.family == "retrieve" else examples


def midpoints(count: int) -> np.ndarray:
    """The middles of `count` equal parts of 0 to 1: for 3, the quantiles 1/6, 1/2 and 5/6."""
    return (np.arange(count) + 0.5) / count


def peak_host_bytes() -> int:
    # On Linux, ru_maxrss starts at the parent process's peak, which here is small.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def best_rate(product: Callable[[], Any], wait: Callable[[Any], Any], flops: float, options: Options) -> float:
    """FLOP/s in the fastest of several trials."""
    calls, best = 50 if options.is_gpu else 1, 0.0
    for _ in range(20):
        started = options.now()
        for _ in range(calls):
            result = product()
        wait(result)
        best = max(best, calls * flops / (options.now() - started))
    return best
