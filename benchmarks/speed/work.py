"""The benchmark's rows, and what the two sides hand each other. Imports neither JAX nor PyTorch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xflax.config import Experiment
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.formats.conllu import read_conllu
from xflax.tasks.registry import find_task, open_folder
from xflax.tasks.task import Task

ROOT = Path(__file__).resolve().parents[2]
BASELINE = "f140dd0"
CPU_BATCH_TOKENS = 1024
# A row of steps is short, but stands for its recipe's whole run. These choose what a run of that length would.
LONG_RUN = ("Model.layers='unroll'",)


@dataclass(frozen=True, kw_only=True)
class Row:
    title: str
    kind: Literal["cold", "host", "steps", "inference", "recipe"]
    target: float
    is_gpu: bool = False
    config: str = "xtreme/panx"
    # Looked for anywhere under --data.
    file: str = "panx/en/train"
    # A size of random_model.py, or the option that names a pretrained model.
    model: str = "base"
    # Of a random model.
    architecture: str = "xlm-roberta"
    language: str = "en"
    steps: int | None = None
    limit: int | None = None
    mfu_target: float | None = None


_XQUAD: dict[str, Any] = {"config": "xtreme/xquad", "file": "xquad/xquad.en.json"}
_NEWER = {"modernbert": "ModernBERT base", "deberta": "mDeBERTa-v3 base"}
ROWS = {
    "cpu-cold": Row(
        title="CPU: a short cold run of 24 narrow layers",
        kind="cold",
        target=2,
        model="narrow",
        steps=30,
        limit=1000,
    ),
    "cpu-host": Row(title="CPU: the host's time for a step", kind="host", target=4, model="minute", steps=5000),
    "cpu-panx": Row(title="CPU: a step of panx, base", kind="steps", target=2.5, model="model", steps=30),
    **{
        f"cpu-{name}": Row(title=f"CPU: a step of panx, {title}", kind="steps", target=2, architecture=name, steps=30)
        for name, title in _NEWER.items()
    },
    "cpu-tag": Row(
        title="CPU: tagging inference",
        kind="inference",
        target=1,
        config="xtreme/udpos",
        file="en_ewt-ud-test.conllu",
        model="model",
    ),
    "cpu-answer": Row(title="CPU: QA inference", kind="inference", target=1, model="model", **_XQUAD),
    "cpu-cloze": Row(
        title="CPU: cloze inference",
        kind="inference",
        target=1,
        config="cloze/maxmin",
        file="cloze-maxmin/cloze_test_words.txt",
        model="cloze_model",
        language="python",
    ),
    "gpu-tag": Row(title="GPU: tagging inference, base", kind="inference", target=1.2, is_gpu=True),
    "gpu-answer": Row(
        title="GPU: QA inference, large", kind="inference", target=1.2, is_gpu=True, model="large", **_XQUAD
    ),
    "gpu-panx": Row(title="GPU: a step of panx, base", kind="steps", target=1.2, is_gpu=True, steps=320),
    **{
        f"gpu-{name}": Row(
            title=f"GPU: a step of panx, {title}", kind="steps", target=1.2, is_gpu=True, architecture=name, steps=160
        )
        for name, title in _NEWER.items()
    },
    "gpu-xnli": Row(
        title="GPU: a step of xnli, large",
        kind="steps",
        target=1.2,
        is_gpu=True,
        config="xtreme/xnli",
        file="xnli/train-en.tsv",
        model="large",
        steps=96,
    ),
    "gpu-qa": Row(
        title="GPU: a step of QA, large",
        kind="steps",
        target=1.2,
        is_gpu=True,
        model="large",
        steps=64,
        mfu_target=0.4,
        **_XQUAD,
    ),
    "gpu-recipe": Row(title="GPU: panx's whole recipe, base, cold", kind="recipe", target=2, is_gpu=True),
}


@dataclass(frozen=True)
class Job:
    """A row with its model and data found."""

    row: Row
    path: Path
    # Gin bindings on top of the row's config. The baseline gets only the row's own, as it may not know the others.
    bindings: tuple[str, ...]
    baseline_bindings: tuple[str, ...]
    experiment: Experiment
    # False for a GPU's row in a rehearsal.
    on_gpu: bool

    def read(self, split: str, language: str) -> tuple[Task, Any]:
        """The task, with its labels, and the examples, which are None if there is no such file."""
        task, limit = find_task(self.experiment.task), self.experiment.run.limit
        if self.path.suffix == ".conllu":
            return task, read_conllu([self.path], language, task.labels)[:limit]
        folder = open_folder(task, Path(str(self.experiment.data.folder)))
        if task.read_labels:
            task = replace(task, labels=task.read_labels(folder))
        examples = task.read(folder, split, language)
        return task, examples and examples[:limit]


class Tokens(Sequences):
    """With the padded batches that the peer reads."""

    def places(self, members: np.ndarray, multiple: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """For a padded batch: where in the columns each token is, and whether it is real."""
        lengths = self.lengths[members, None]
        positions = np.arange(-(-lengths.max() // multiple) * multiple)
        return self.starts[members, None] + np.minimum(positions, lengths - 1), positions < lengths

    def subset(self, members: np.ndarray) -> "Tokens":
        places, is_real = self.places(members)
        return Tokens({name: column[places[is_real]] for name, column in self.columns.items()}, self.lengths[members])

    def sorted_batches(self, tokens: int) -> list[np.ndarray]:
        members, batches = np.argsort(-self.lengths, kind="stable"), []
        while len(members):
            batch, members = np.split(members, [max(tokens // self.lengths[members[0]], 1)])
            batches.append(batch)
        return batches


@dataclass(frozen=True)
class Setup:
    """What the peer needs to do the same work."""

    job: Job
    family: str
    labels: int
    tokens: Tokens
    # The sequences of each step or batch. None leaves inference to sort them.
    batches: list[np.ndarray] | None
    # Our newly drawn head, by PyTorch's names, so that outputs compare.
    head: dict[str, np.ndarray] = field(default_factory=dict)
    # Cloze's words.
    candidates: list[int] | None = None


def locate(row: Row, data: Path) -> Path:
    if (path := min(data.resolve().rglob(row.file), default=None)) is None:
        raise UserError(f"{data} holds no {row.file}, which '{row.title}' reads. Add it, or choose rows with --only.")
    return path
