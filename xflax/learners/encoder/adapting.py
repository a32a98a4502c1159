"""Which adapters a task uses, where each comes from, and which weights train."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.examples import Bitext
from xflax.formats.text import read_json
from xflax.learners.encoder.objective import objective_class
from xflax.models import lora, params
from xflax.models.adapter_files import SavedAdapter, save_adapter
from xflax.models.adapters import LANGUAGE, TASK, AdapterConfig, draw_weights, slot_of
from xflax.models.heads import HeadConfig
from xflax.models.hub import TRAINED_WITH, ModelFiles, adapter_folder
from xflax.models.lora import LoraConfig
from xflax.models.params import Params
from xflax.models.peft_files import SavedLora, is_peft, save_lora
from xflax.models.pretrained import Pretrained
from xflax.models.tokenizer import SPECIAL_TOKENS
from xflax.progress import log
from xflax.tasks.splits import trains
from xflax.tasks.task import Task

# (slot, config), from the bottom up.
Adapters = tuple[tuple[str, AdapterConfig | LoraConfig], ...]
Saved = SavedAdapter | SavedLora

_PER_LANGUAGE = "{language}"


class Adapting:
    """At most two adapters, stacked as in MAD-X: the task's above the language's."""

    def __init__(self, task: Task, experiment: Experiment, pretrained: Pretrained) -> None:
        self.settings, self._task, self._pretrained = experiment.adapter, task, pretrained
        self._seed, self._trains_lora = experiment.train.seed, self.settings.train == "lora"
        self._saved: dict[str, Saved] = {}
        _check(task, experiment, pretrained)
        # An adapter that learns to predict words learns a language.
        self.trained_slot = self.settings.train and (
            LANGUAGE if objective_class(task.family).vocabulary_share else TASK
        )
        self.swaps_by_language = _PER_LANGUAGE in (self.settings.language or "")

    def special_tokens(self) -> str:
        """What Model.special_tokens = 'auto' means for a saved task adapter."""
        path = ModelFiles(adapter_folder(self.settings.task)).get(TRAINED_WITH) if self.settings.task else None
        return read_json(path).get(SPECIAL_TOKENS, "auto") if path else "auto"

    def stack(self, language: str) -> Adapters:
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
            if not slot or slot_of(name) == slot or (slot == TASK and name.startswith("head/") and not slot_of(name))
        }
        return trained, {name: weight for name, weight in weights.items() if name not in trained}

    def weights(
        self, language: str, shapes: Params, head: HeadConfig | None, trained: Path | None = None
    ) -> dict[str, np.ndarray]:
        """All that adapters add to, or replace in, the base model. `trained` is where this run saved its own."""
        sources = self._sources(language)
        weights: dict[str, np.ndarray] = {}
        for slot, adapter in sources.items():
            weights |= adapter.weights(shapes, slot)
        if self.settings.load_head and head:
            weights |= self._head_weights(
                sources[TASK if TASK in sources else LANGUAGE], shapes, head, self.settings.labels
            )
        if self.trained_slot and trained is None:
            weights |= (lora.draw_weights if self._trains_lora else draw_weights)(shapes, self.trained_slot, self._seed)
        elif self.trained_slot:
            own, options = self._open(str(trained)), {"scaled": False} if self._trains_lora else {}
            weights |= own.weights(shapes, self.trained_slot, **options)
            weights |= self._head_weights(own, shapes, head) if head and self.trained_slot == TASK else {}
        return weights

    def language_weights(self, language: str, shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return self._sources(language)[LANGUAGE].weights(shapes, LANGUAGE)

    def save(self, folder: Path, weights: Mapping[str, np.ndarray], head: HeadConfig | None) -> None:
        own_head = head if self.trained_slot == TASK else None
        if isinstance(config := self._new_config(), AdapterConfig):
            save_adapter(folder, self._pretrained, self._task.name, config, weights, own_head)
        else:
            model_class = self._pretrained.architecture.class_name(head.kind if head else None)
            save_lora(folder, self._base, self.settings, weights, str(self.trained_slot), model_class, own_head)

    def merged(self, language: str, weights: Mapping[str, Any]) -> Params:
        """The weights of a plain model that gives the same outputs."""
        scales = {slot: config.scale for slot, config in self.stack(language) if isinstance(config, LoraConfig)}
        if self.swaps_by_language or len(scales) < len(self.stack(language)):
            raise UserError("Only LoRA can be merged, and not one for each language. Leave out --merge.")
        return lora.folded(weights, scales)

    @functools.cached_property
    def _base(self) -> lora.Base:
        objective, pretrained = objective_class(self._task.family), self._pretrained
        shapes = params.split(pretrained.abstract(objective.head, objective.outputs or self._task.labels))[1]
        name_of = functools.partial(pretrained.architecture.tensor_name, kind=objective.head)
        unused = pretrained.passed_over("sequence", "token", "span", "choice")
        if objective.head == "masked" and (names := pretrained.architecture.masked_head):
            unused = tuple(start for start in unused if not any(f"{name}.".startswith(start) for name in names))
        return lora.Base(pretrained.files.short_name, shapes, name_of, pretrained.architecture.tensor_prefix, unused)

    def _head_weights(
        self, saved: Saved, shapes: Params, head: HeadConfig, labels: tuple[str, ...] = ()
    ) -> dict[str, np.ndarray]:
        if isinstance(saved, SavedLora):
            return saved.head_weights(shapes, head, self._pretrained, labels)
        if labels:
            raise UserError(f"Adapter.labels is for PEFT's heads, and {saved.files.name} names its own.")
        return saved.head_weights(shapes, head)

    def _new_config(self) -> AdapterConfig | LoraConfig:
        settings, encoder = self.settings, self._pretrained.config
        if self._trains_lora:
            return self._base.new_config(settings)
        return AdapterConfig.named(
            str(settings.train),
            encoder.width,
            encoder.layers,
            reduction=settings.reduction,
            activation=settings.activation,
            invertible=settings.invertible,
            leave_out=cast(tuple[int, ...], settings.leave_out),
        )

    def _sources(self, language: str) -> dict[str, Saved]:
        names = {LANGUAGE: self.settings.language, TASK: self.settings.task}
        return {slot: self._open(name.replace(_PER_LANGUAGE, language)) for slot, name in names.items() if name}

    def _open(self, name: str) -> Saved:
        if name not in self._saved and is_peft(ModelFiles(adapter_folder(name))):
            self._saved[name] = SavedLora(adapter_folder(name), self._base)
        elif name not in self._saved:
            _check_sites(self._pretrained)
            self._saved[name] = SavedAdapter(adapter_folder(name), self._pretrained)
        return self._saved[name]


def _check_sites(pretrained: Pretrained) -> None:
    if not pretrained.architecture.adapter_sites:
        raise UserError(f"{pretrained.settings.get('model_type')} models take no adapters but LoRA.")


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
    if settings.train not in (None, "lora"):
        _check_sites(pretrained)
    faults = {
        "A dual encoder takes no adapters.": objective.head == "vector" and (is_saved or settings.train),
        "Train.freeze is for training the model itself, which an adapter leaves as it is.": (
            experiment.train.freeze is not None and settings.train
        ),
        f"{task.name} trains a new language adapter: set Adapter.train, and no saved adapter.": (
            objective.vocabulary_share and (is_saved or not settings.train)
        ),
        f"Adapter.train is set, but {task.name} is not trained in this run.": settings.train and not is_training,
        "Training over a saved adapter needs Adapter.train for the new one, and no Adapter.task. To predict with "
        "saved adapters alone, set Train.epochs = 0.": is_training
        and is_saved
        and (settings.task or not settings.train),
        **settings.faults(),
        "An invertible adapter needs embeddings as wide as the layers.": settings.invertible
        and pretrained.config.narrow_words,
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
