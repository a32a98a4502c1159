"""Which adapters a task uses, where each comes from, and which weights train."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from xflax.config import Adapter, Experiment
from xflax.errors import UserError
from xflax.formats.examples import Bitext
from xflax.learners.encoder.objective import objective_class
from xflax.models.adapter_files import SavedAdapter, save_adapter
from xflax.models.adapters import AdapterConfig, Stack, draw_weights, slot_of
from xflax.models.heads import HeadConfig
from xflax.models.hub import adapter_folder
from xflax.models.params import Params
from xflax.models.pretrained import Pretrained
from xflax.progress import log
from xflax.tasks.splits import trains
from xflax.tasks.task import Task

LANGUAGE, TASK = "language", "task"
_PER_LANGUAGE = "{language}"


class Adapting:
    """At most two adapters, stacked as in MAD-X: the task's above the language's."""

    def __init__(self, task: Task, experiment: Experiment, pretrained: Pretrained) -> None:
        self.settings, self._task, self._pretrained = experiment.adapter, task, pretrained
        self._seed = experiment.train.seed
        self._saved: dict[str, SavedAdapter] = {}
        _check(task, experiment, pretrained)
        # An adapter that learns to predict words learns a language.
        self.trained_slot = self.settings.train and (
            LANGUAGE if objective_class(task.family).vocabulary_share else TASK
        )
        self.swaps_by_language = _PER_LANGUAGE in (self.settings.language or "")

    def stack(self, language: str) -> Stack:
        configs = {slot: adapter.config for slot, adapter in self._sources(language).items()}
        return tuple((configs | ({self.trained_slot: self._new_config()} if self.trained_slot else {})).items())

    def check(self, languages: Iterable[str]) -> None:
        """Opens every adapter that these languages need, so that a missing one is found before training."""
        adapters = {adapter.files.name: adapter for code in languages for adapter in self._sources(code).values()}
        model = self._pretrained.files.name
        for name, adapter in adapters.items():
            if adapter.has_head() and not self.settings.load_head:
                log.info(f"{name} has a head too, which is not used. Adapter.load_head = True would load it.")
            if adapter.trained_on and Path(adapter.trained_on).name != Path(model).name:
                log.warning(f"{name} was trained on {adapter.trained_on}, and suits {model} only if that is the same.")

    def partition(self, weights: Params) -> tuple[Params, Params]:
        """(trained, frozen). A task's head trains with its adapter; the masked-LM head stays as pretrained."""
        slot = self.trained_slot
        trained = {
            name: weight
            for name, weight in weights.items()
            if not slot or slot_of(name) == slot or (slot == TASK and name.startswith("head/"))
        }
        return trained, {name: weight for name, weight in weights.items() if name not in trained}

    def weights(
        self, language: str, shapes: Mapping[str, Any], head: HeadConfig | None, trained: Path | None = None
    ) -> dict[str, np.ndarray]:
        """All that adapters add to, or replace in, the base model. `trained` is where this run saved its own."""
        sources = self._sources(language)
        weights: dict[str, np.ndarray] = {}
        for slot, adapter in sources.items():
            weights |= adapter.weights(shapes, slot)
        if self.settings.load_head and head:
            weights |= sources[TASK if TASK in sources else LANGUAGE].head_weights(shapes, head)
        if self.trained_slot and trained is None:
            weights |= draw_weights(shapes, self.trained_slot, self._seed)
        elif self.trained_slot:
            own = SavedAdapter(str(trained), self._pretrained)
            weights |= own.weights(shapes, self.trained_slot)
            weights |= own.head_weights(shapes, head) if head and self.trained_slot == TASK else {}
        return weights

    def language_weights(self, language: str, shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return self._sources(language)[LANGUAGE].weights(shapes, LANGUAGE)

    def save(self, folder: Path, weights: Mapping[str, np.ndarray], head: HeadConfig | None) -> None:
        own_head = head if self.trained_slot == TASK else None
        save_adapter(folder, self._pretrained, self._task.name, self._new_config(), weights, own_head)

    def _new_config(self) -> AdapterConfig:
        settings, encoder = self.settings, self._pretrained.config
        return AdapterConfig.named(
            str(settings.train),
            encoder.width,
            encoder.layers,
            reduction=settings.reduction,
            activation=settings.activation,
            invertible=settings.invertible,
            leave_out=cast(tuple[int, ...], settings.leave_out),
        )

    def _sources(self, language: str) -> dict[str, SavedAdapter]:
        names = {LANGUAGE: self.settings.language, TASK: self.settings.task}
        return {slot: self._open(name.replace(_PER_LANGUAGE, language)) for slot, name in names.items() if name}

    def _open(self, name: str) -> SavedAdapter:
        if name not in self._saved:
            self._saved[name] = SavedAdapter(adapter_folder(name), self._pretrained)
        return self._saved[name]


def _check(task: Task, experiment: Experiment, pretrained: Pretrained) -> None:
    """No adapter setting may be given and then have no effect."""
    settings, cloze, is_training = experiment.adapter, experiment.cloze, trains(task, experiment)
    objective, is_bilingual = objective_class(task.family), task.family.example is Bitext
    is_saved = bool(settings.language or settings.task)
    layers = cast(tuple[int, ...], settings.leave_out) + cast(tuple[int, ...], cloze.drop_layers)
    is_per_language = _PER_LANGUAGE in (settings.language or "")
    transfer = experiment.transfer
    trains_on_several = transfer.shots or (
        transfer.setting in ("translate-train", "in-language") and len(transfer.languages or ()) != 1
    )
    describes_new = settings != Adapter(language=settings.language, task=settings.task, load_head=settings.load_head)
    faults = {
        f"{pretrained.settings.get('model_type')} models take no adapters.": (
            (is_saved or settings.train) and not pretrained.architecture.adapter_sites
        ),
        f"{task.name} trains a new language adapter: set Adapter.train, and no saved adapter.": (
            objective.vocabulary_share and (is_saved or not settings.train)
        ),
        f"Adapter.train is set, but {task.name} is not trained in this run.": settings.train and not is_training,
        "Training over a saved adapter needs Adapter.train for the new one, and no Adapter.task. To predict with "
        "saved adapters alone, set Train.epochs = 0.": is_training
        and is_saved
        and (settings.task or not settings.train),
        "Adapter.reduction, activation, invertible and leave_out describe a new adapter and need Adapter.train. A "
        "saved adapter keeps its own; Cloze.drop_layers drops its layers.": describes_new and not settings.train,
        "Only the lowest adapter of a stack can be invertible.": settings.invertible and settings.language,
        "Adapter.load_head needs a saved adapter, and a task with a head.": (
            settings.load_head and (not is_saved or not objective.head)
        ),
        f"With {_PER_LANGUAGE} in Adapter.language, Adapter.load_head takes the head of an Adapter.task.": (
            settings.load_head and is_per_language and not settings.task
        ),
        "Cloze.drop_layers and Cloze.drop_study need a cloze task and an Adapter.language.": (
            (cloze.drop_layers or cloze.drop_study) and not ("Cloze" in task.family.sections and is_saved)
        ),
        f"There is no layer {max(layers, default=0)}: they are numbered 0 to {pretrained.config.layers - 1}.": (
            max(layers, default=-1) >= pretrained.config.layers
        ),
        f"With {_PER_LANGUAGE} in Adapter.language, a batch must be in one language. That rules out retrieval, "
        "and training on several languages.": is_per_language and (is_bilingual or trains_on_several),
    }
    for message, applies in faults.items():
        if applies:
            raise UserError(message)
