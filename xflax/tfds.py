"""XTREME's tasks as TensorFlow Datasets builders. Importing this registers xflax_xnli, xflax_udpos and the rest.

import tensorflow_datasets as tfds
import xflax.tfds

tfds.load("xflax_panx/sw", split="test", builder_kwargs={"source": "data"})
"""

import os
from collections.abc import Iterator
from typing import Any

from xflax.benchmarks.xtreme import tfds_rows
from xflax.benchmarks.xtreme.prepare import has_gold
from xflax.benchmarks.xtreme.supply import XtremeSupply
from xflax.benchmarks.xtreme.tasks import TASKS
from xflax.config import Data
from xflax.errors import UserError
from xflax.formats.examples import without_labels
from xflax.tasks.task import Task

__all__: list[str] = []


def _register(task: Task) -> None:
    import tensorflow_datasets as tfds

    class Builder(tfds.core.GeneratorBasedBuilder):
        """`source` is a data folder, as --data takes. Without one, the files are fetched, from `mirror` if given."""

        name = f"xflax_{task.name}"
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=code, description=code) for code in task.languages)

        def __init__(
            self, *, source: str | os.PathLike[str] | None = None, mirror: str | None = None, **rest: Any
        ) -> None:
            self._settings = Data(folder=None if source is None else os.fspath(source), mirror=mirror)
            super().__init__(**rest)

        def _info(self) -> Any:
            description = f"XTREME's {task.name}. Sort by `index` for the benchmark's order."
            return tfds.core.DatasetInfo(builder=self, description=description, features=tfds_rows.features(tfds, task))

        def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, tfds_rows.Row]]]:
            supply, language, generators = XtremeSupply(task, self._settings), self.builder_config.name, {}
            for split, name in tfds_rows.SPLIT_NAMES.items():
                if supply.gather(split, [language], all_needed=False, optional=True):
                    examples = supply.read(split, language)
                    is_hidden = split == "test" and not has_gold(task, language, examples)
                    generators[name] = self._generate_examples(without_labels(examples) if is_hidden else examples)
            if not generators:
                raise UserError(f"{supply.folder.home} holds no {task.name} data for {language}. {supply.obstacle}")
            return generators

        def _generate_examples(self, examples: Any) -> Iterator[tuple[int, tfds_rows.Row]]:
            return ((row["index"], row) for row in tfds_rows.to_rows(examples))


for _task in TASKS:
    _register(_task)
