"""What a metric declares about itself. Validation, the command and the docs all read it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xflax.errors import UserError, suggest
from xflax.metrics.kinds import Kind, Mismatch

# Each input's name, and the type of one example of it.
Form = Mapping[str, Kind]

REQUIRED: Any = object()


class MetricWarning(UserWarning):
    """The score was computed, but may not mean what it seems to."""


class StatedNumber(float):
    """A bare result whose attributes state what a dictionary's further keys would."""


def stating(result: Any, facts: Mapping[str, Any]) -> Any:
    """The result, with what was chosen or changed to compute it."""
    if not facts:
        return result
    if isinstance(result, dict):
        return {**result, **facts}
    if type(result) is float:
        result = StatedNumber(result)
    vars(result).update(facts)
    return result


def warn(message: str) -> None:
    import inspect

    # The warning points at the caller's line, so that it is not silenced as a repeat of another call's.
    level, frame = 1, inspect.currentframe()
    while frame and Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, MetricWarning, stacklevel=level)


@dataclass(frozen=True)
class Option:
    """None is allowed wherever it is the default."""

    kind: Kind
    default: Any
    help: str


@dataclass(frozen=True)
class Variant:
    """What some configs of a metric take and give. The config None is the default."""

    # "module:name" below xflax.metrics. A class is built once per loaded metric, from the config.
    function: str
    inputs: Form
    outputs: str
    configs: tuple[str | None, ...] = (None,)
    older_inputs: Form | None = None
    # A suite's options may be meant for its other configs.
    uses_options: bool = True


@dataclass(frozen=True)
class Spec:
    name: str
    summary: str
    variants: tuple[Variant, ...]
    options: Mapping[str, Option] = field(default_factory=dict)
    notes: str = ""
    # Where the results differ from evaluate's on purpose.
    differences: str = ""
    # If set, the config may be any checkpoint, and this is the default.
    checkpoint: str | None = None
    # Whether example i of each input belongs with example i of the others.
    aligned: bool = True
    # An input, and the option that makes it unnecessary.
    replaced_by: Mapping[str, str] = field(default_factory=dict)
    # An older name of an input or option, and today's.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # evaluate's options that cannot change a score. They are accepted, and do nothing.
    ignored: tuple[str, ...] = ()

    def variant(self, config: str | None) -> Variant:
        for variant in self.variants:
            if config in variant.configs or self.checkpoint:
                return variant
        known = [name for variant in self.variants for name in variant.configs if name]
        if not known:
            raise UserError(f"{self.name} has no configs, but {config!r} was given.")
        fault = "needs a config" if config is None else f"has no config {config!r}"
        raise UserError(f"{self.name} {fault}. {suggest(config or '', known)}")


def check_options(declared: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every declared option, with its default where it is not given."""
    for name in given:
        if name not in declared:
            remedy = suggest(str(name), declared) if declared else "It takes none."
            raise UserError(f"there is no option {name!r}. {remedy}")
    checked = {}
    for name, option in declared.items():
        value = given.get(name, option.default)
        if value is REQUIRED:
            raise UserError(f"the option {name} is required: {option.kind.name}.")
        try:
            checked[name] = value if value is None and option.default is None else option.kind.one(value)
        except Mismatch as mismatch:
            raise UserError(mismatch.message(name)) from None
    return checked
