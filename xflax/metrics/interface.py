"""Loading a metric, checking its input against its schema, and collecting examples."""

import contextlib
import copy
import importlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xflax.errors import UserError, suggest
from xflax.metrics.accents import recode_accents
from xflax.metrics.catalogue import SPECS
from xflax.metrics.kinds import Mismatch, as_sequence
from xflax.metrics.schema import Form, Spec, check_options, stating

Columns = dict[str, Any]

_SINGULAR = {"prediction": "predictions", "reference": "references", "source": "sources"}
# What evaluate.load takes to manage its downloads and its files of examples. There are none here.
_IGNORED_BY_LOAD = ("module_type", "cache_dir", "experiment_id", "keep_in_memory", "trust_remote_code", "seed")


def names() -> list[str]:
    """Every name that `load` takes."""
    return sorted(SPECS)


def find_spec(name: str) -> Spec:
    short = str(name).removeprefix("evaluate-metric/")
    if short not in SPECS:
        raise UserError(f"There is no metric {name!r}. {suggest(short, SPECS)}")
    return SPECS[short]


def load(name: str, config: str | os.PathLike[str] | None = None, **settings: Any) -> "Metric":
    """The metric of that name. `config` may also be given as evaluate's `config_name`."""
    config = settings.pop("config_name", config)
    for setting, value in settings.items():
        if setting not in _IGNORED_BY_LOAD and (setting, value) not in (("num_process", 1), ("process_id", 0)):
            raise UserError(
                f"load does not take {setting}={value!r}. Options go to compute, and one process scores all examples."
            )
    return Metric(find_spec(name), None if config in (None, "default") else str(config))


class Metric:
    """Inputs may be lists, numpy arrays or JAX arrays. Bad input raises UserError, a ValueError."""

    def __init__(self, spec: Spec, config: str | None) -> None:
        self.name, self.config_name = spec.name, config or "default"
        self._spec, self._variant = spec, spec.variant(config)
        module, _, attribute = self._variant.function.partition(":")
        target = getattr(importlib.import_module(f"xflax.metrics.{module}"), attribute)
        self._function = target(config or spec.checkpoint) if isinstance(target, type) else target
        self._added: list[tuple[Form, Columns]] = []

    def __repr__(self) -> str:
        return f"Metric({self.name!r}, {self.config_name!r})"

    def __len__(self) -> int:
        """How many examples have been added since the last `compute`."""
        return sum(len(next(iter(columns.values()), ())) for _, columns in self._added)

    def add(self, **example: Any) -> None:
        """One example: `prediction`, `reference`, and any other input."""
        self.add_batch(**_as_batch(example))

    def add_batch(self, **inputs: Any) -> None:
        """Checks and copies the examples. A batch that is refused leaves nothing behind."""
        self._added.append(self._batch(inputs))

    def compute(self, **arguments: Any) -> Any:
        """Scores the added examples and those given here, then forgets them."""
        result = self._score(arguments)
        self._added = []
        return result

    def _takes(self, name: str) -> bool:
        spec = self._spec
        return name in (*self._variant.inputs, *spec.options, *spec.aliases, *spec.ignored)

    def _batch(self, inputs: Mapping[str, Any]) -> tuple[Form, Columns]:
        with self._named_errors():
            columns, others = self._split(inputs)
            if others:
                wanted = ", ".join(self._variant.inputs)
                raise UserError(f"{next(iter(others))} is not an input ({wanted}). Options go to compute.")
            form, checked = self._check(columns, {})
        # Training loops reuse their buffers.
        return form, copy.deepcopy(checked)

    def _score(self, arguments: Mapping[str, Any]) -> Any:
        with self._named_errors():
            given, others = self._split(arguments)
            spec = self._spec
            options = check_options(spec.options, {name: others[name] for name in others if name not in spec.ignored})
            batches = self._added + ([self._check(given, options)] if given or not self._added else [])
            columns = {name: _join(name, batches) for name in self._variant.inputs}
            for name, column in columns.items():
                if not len(column) and options.get(spec.replaced_by.get(name, "")) is None:
                    raise UserError(f"{name} is empty, so there is nothing to score.")
            options, recoded = options if self._variant.uses_options else {}, 0
            if options.pop("recode_accents", False):
                columns, recoded = recode_accents(columns)
            return stating(self._function(**columns, **options), {"accents_recoded": recoded} if recoded else {})

    def _split(self, arguments: Mapping[str, Any]) -> tuple[Columns, dict[str, Any]]:
        renamed = {self._spec.aliases.get(name, name): value for name, value in arguments.items()}
        if len(renamed) < len(arguments):
            raise UserError(f"an argument is also given by its older name ({', '.join(self._spec.aliases)}).")
        inputs = {name: renamed.pop(name, None) for name in self._variant.inputs}
        # evaluate's compute takes references=None even where there are no references.
        others = {name: value for name, value in renamed.items() if value is not None or name != "references"}
        return {name: value for name, value in inputs.items() if value is not None}, others

    def _check(self, given: Columns, options: Mapping[str, Any]) -> tuple[Form, Columns]:
        form, columns = self._variant.inputs, {}
        for name, kind in form.items():
            if name not in given and options.get(self._spec.replaced_by.get(name, "")) is None:
                raise UserError(f"{name} is missing. Give a list in which each example is {kind.name}.")
            with _located(name):
                columns[name] = as_sequence(given.get(name, ()), f"a list in which each example is {kind.name}")
        if self._variant.older_inputs and _starts_as(self._variant.older_inputs, columns):
            form = self._variant.older_inputs
        for name, kind in form.items():
            with _located(name, self._other_config(columns)):
                columns[name] = kind.many(columns[name])
        if self._spec.aligned and len({len(column) for column in columns.values()}) > 1:
            counts = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
            raise UserError(f"the inputs must have one entry per example, but {counts}.")
        return form, columns

    def _other_config(self, columns: Columns) -> str:
        """A hint, where the input suits another config of a metric that has a default."""
        if None in self._spec.variants[0].configs and not _starts_as(self._variant.inputs, columns):
            for variant in self._spec.variants:
                if _starts_as(variant.inputs, columns):
                    return f" The config {variant.configs[0] or 'default'!r} takes such input."
        return ""

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None


@contextlib.contextmanager
def _located(name: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        raise UserError(mismatch.message(name) + hint) from None


def _starts_as(form: Form, columns: Columns) -> bool:
    try:
        for name, kind in form.items():
            kind.many(columns[name][:1])
    except Mismatch:
        return False
    return True


def _as_batch(example: Mapping[str, Any]) -> Columns:
    return {_SINGULAR.get(name, name): [value] for name, value in example.items()}


def _join(name: str, batches: list[tuple[Form, Columns]]) -> Any:
    filled = [(form, columns[name]) for form, columns in batches if len(columns[name])]
    if len(filled) == 1:
        return filled[0][1]
    parts = [part for _, part in filled]
    styles = {(id(form), *((p.dtype.kind, p.shape[1:]) if isinstance(p, np.ndarray) else ())) for form, p in filled}
    if len(styles) > 1:
        raise UserError(f"the batches of {name} differ in type or width. Give every example in the same form.")
    if parts and isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return list(itertools.chain.from_iterable(parts))


def combine(evaluations: Iterable[str | Metric] | Mapping[str, str | Metric], force_prefix: bool = False) -> "Combined":
    """Several metrics as one. A result key that two of them share is prefixed by each one's name."""
    if isinstance(evaluations, str):
        raise UserError(f"combine takes a list of metrics, such as [{evaluations!r}], not a string.")
    members = evaluations.values() if isinstance(evaluations, Mapping) else evaluations
    metrics = [member if isinstance(member, Metric) else load(member) for member in members]
    if not metrics:
        raise UserError("combine needs at least one metric.")
    labels = list(evaluations) if isinstance(evaluations, Mapping) else [metric.name for metric in metrics]
    numbered = [
        f"{label}_{labels[:index].count(label)}" if labels.count(label) > 1 else label
        for index, label in enumerate(labels)
    ]
    return Combined(dict(zip(numbered, metrics, strict=True)), force_prefix)


class Combined:
    """Each input and option goes to the metrics that take it."""

    def __init__(self, metrics: Mapping[str, Metric], force_prefix: bool) -> None:
        self._metrics, self._force_prefix = metrics, force_prefix

    def add(self, **example: Any) -> None:
        self.add_batch(**_as_batch(example))

    def add_batch(self, **inputs: Any) -> None:
        # Every metric checks the batch before any keeps it.
        batches = {metric: metric._batch(share) for _, metric, share in self._shares(inputs)}
        for metric, batch in batches.items():
            metric._added.append(batch)

    def compute(self, **arguments: Any) -> dict[str, Any]:
        results = {label: keyed(metric.name, metric._score(share)) for label, metric, share in self._shares(arguments)}
        for metric in self._metrics.values():
            metric._added = []
        uses = Counter(key for result in results.values() for key in result)
        return {
            f"{label}_{key}" if self._force_prefix or uses[key] > 1 else key: value
            for label, result in results.items()
            for key, value in result.items()
        }

    def _shares(self, arguments: Mapping[str, Any]) -> list[tuple[str, Metric, dict[str, Any]]]:
        for name in arguments:
            if not any(metric._takes(name) for metric in self._metrics.values()):
                raise UserError(f"None of {', '.join(self._metrics)} takes {name!r}.")
        # An iterator can be read only once.
        arguments = {name: list(value) if isinstance(value, Iterator) else value for name, value in arguments.items()}
        return [
            (label, metric, {name: value for name, value in arguments.items() if metric._takes(name)})
            for label, metric in self._metrics.items()
        ]


def keyed(name: str, result: Any) -> Mapping[str, Any]:
    """Any result as a dictionary: wer and cer give a bare number, code_eval a pair, and mauve an object."""
    if isinstance(result, tuple):
        return result[0]
    if isinstance(result, float):
        return {name: float(result), **getattr(result, "__dict__", {})}
    return result if isinstance(result, Mapping) else vars(result)
