"""Reads gin files into experiments and writes experiments back as gin.

Gin's parser reads the syntax, but the bindings are applied here. Gin itself checks neither types,
macros nor scopes, keeps global state, and lets a recipe's scoped value silently beat a later --set.
"""

import dataclasses
import os
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gin import config_parser

from xflax import files
from xflax.config import SECTIONS, Experiment
from xflax.errors import UserError, suggest
from xflax.formats.text import read_text
from xflax.tasks.registry import find_task

# `sweep/name = [...]` lists the values to try. `variant/x/name = ...` applies when the macro `variant` is 'x'.
SWEEP, VARIANT = "sweep", "variant"


@dataclass(frozen=True)
class Binding:
    """`scope/name = value`, written at `place`. A name with no dot is a macro."""

    name: str
    value: Any
    place: str
    scope: str = ""

    @property
    def key(self) -> str:
        return f"{self.scope}/{self.name}" if self.scope else self.name

    @property
    def outer_scope(self) -> str:
        return self.scope.partition("/")[0]

    def inner(self) -> "Binding":
        return dataclasses.replace(self, scope=self.scope.partition("/")[2])

    def overrides(self, other: "Binding") -> bool:
        """For some task, if it comes later."""
        return self.name == other.name and (self.scope == other.scope or not self.scope or not other.scope)


@dataclass(frozen=True)
class _Macro:
    name: str


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Any:
        raise UserError(f"@{name}: settings take plain values, not references.")

    def macro(self, name: str) -> _Macro:
        return _Macro(name)


def load_experiments(
    configs: Sequence[str], overrides: Sequence[str] = (), flags: Sequence[Binding] = ()
) -> list[Experiment]:
    """One experiment per task. Of the bindings that apply to a task, the last wins."""
    written = [*_read_bindings(configs, overrides), *flags]
    bindings = _one_cell(written)
    macros = {binding.name: binding.value for binding in bindings if "." not in binding.name}
    # A macro may serve only the grid, or another variant.
    used = {name for binding in written if binding.outer_scope in (SWEEP, VARIANT) for name in _macros(binding.value)}
    settings = [_checked(binding, macros, used) for binding in bindings if "." in binding.name]
    for binding in bindings:
        if "." not in binding.name and binding.name not in used:
            raise UserError(
                f"{binding.place}: {binding.name} is no setting, and no %{binding.name} uses it as a macro. "
                "Settings look like Train.epochs."
            )
    tasks = next((binding.value for binding in reversed(settings) if binding.name == "Run.tasks"), ())
    if not tasks:
        raise UserError("No task is set. Start from a config such as configs/xtreme/xnli.gin, or set Run.tasks.")
    return [_build(find_task(task).name, settings) for task in dict.fromkeys(tasks)]


def load_grid(configs: Sequence[str], overrides: Sequence[str] = (), axes: Sequence[str] = ()) -> dict[str, list[Any]]:
    """The values to try, by the name to bind them to. `axes` are written without their sweep scope."""
    bindings = _read_bindings(configs, overrides)
    for axis in axes:
        given = _parse(axis, f"--grid {axis!r}", None, ())
        bindings += [dataclasses.replace(one, scope=f"{SWEEP}/{one.scope}".rstrip("/")) for one in given]
    macros = {binding.name: binding.value for binding in bindings if "." not in binding.name and not binding.scope}
    grid: dict[str, list[Any]] = {VARIANT: list(_variants(bindings))} if _variants(bindings) else {}
    for index, binding in enumerate(bindings):
        if binding.outer_scope not in (SWEEP, VARIANT):
            continue
        varied = binding.inner() if binding.outer_scope == SWEEP else binding.inner().inner()
        plain = (later for later in bindings[index + 1 :] if later.outer_scope not in (SWEEP, VARIANT))
        if later := next((later for later in plain if later.overrides(varied)), None):
            raise UserError(
                f"{later.place}: sets {later.key}, which {binding.place} varies. Give the grid after the other "
                f"configs, and change it with --set '{binding.key}=...'."
            )
        if binding.outer_scope == SWEEP:
            grid[varied.key] = _axis_values(varied, macros)
    return grid


def _axis_values(axis: Binding, macros: dict[str, Any]) -> list[Any]:
    if not isinstance(axis.value, list | tuple) or not axis.value:
        raise UserError(f"{axis.place}: give {axis.key} a list of the values to try, such as [1, 2, 3].")
    if axis.name == "Run.out":
        raise UserError(f"{axis.place}: a sweep names its cells' folders itself, so Run.out cannot vary.")
    for value in axis.value if "." in axis.name else ():
        _checked(dataclasses.replace(axis, value=value), macros, set())
    values = _expand(axis.value, macros, set(), ())
    if repeated := [value for value in values if values.count(value) > 1]:
        raise UserError(f"{axis.place}: {axis.key} lists {repeated[0]!r} twice.")
    return values


def _read_bindings(configs: Sequence[str], overrides: Sequence[str]) -> list[Binding]:
    bindings = [binding for name in configs for binding in _read_file(name, None, ())]
    for override in overrides:
        bindings += _parse(override, f"--set {override!r}", None, ())
    return bindings


def _variants(bindings: Sequence[Binding]) -> dict[str, list[Binding]]:
    variants: dict[str, list[Binding]] = {}
    for binding in bindings:
        if binding.outer_scope == VARIANT:
            if not (name := binding.inner().outer_scope):
                raise UserError(f"{binding.place}: name the variant, as in {VARIANT}/small/{binding.name}.")
            variants.setdefault(name, []).append(binding)
    return variants


def _one_cell(bindings: Sequence[Binding]) -> list[Binding]:
    """Plain bindings, if later ones choose a value for each axis of the grid and one of its variants."""
    variants, plain = _variants(bindings), []
    chosen = next((binding.value for binding in reversed(bindings) if binding.key == VARIANT), None)
    if variants and chosen not in list(variants):
        problem = "has variants" if chosen is None else f"has no variant {chosen!r}"
        raise UserError(
            f"{next(iter(variants.values()))[0].place}: this config {problem}. Run them all with `xflax sweep`, or "
            f"one of {', '.join(variants)} with --set \"{VARIANT}='{next(iter(variants))}'\"."
        )
    for index, binding in enumerate(bindings):
        if binding.outer_scope == VARIANT:
            plain += [binding.inner().inner()] if binding.inner().outer_scope == chosen else []
        elif binding.outer_scope == SWEEP:
            key = binding.inner().key
            if not any(later.key == key for later in bindings[index + 1 :]):
                raise UserError(
                    f"{binding.place}: lists several values of {key}. Run them all with `xflax sweep`, or choose one "
                    f"with --set '{key}=...'."
                )
        elif not (variants and binding.key == VARIANT):
            plain.append(binding)
    return plain


def format_experiments(experiments: Sequence[Experiment]) -> str:
    """Every setting spelt out, scoped where the tasks differ."""
    by_task = {experiment.task: experiment.settings() for experiment in experiments}
    lines, section = ["# Run it again with: python -m xflax.launch --config <this file>"], ""
    for name, first in by_task[experiments[0].task].items():
        if name.partition(".")[0] != section:
            section = name.partition(".")[0]
            lines.append("")
        if all(values[name] == first for values in by_task.values()):
            lines.append(f"{name} = {first!r}")
        else:
            lines += [f"{task}/{name} = {values[name]!r}" for task, values in by_task.items()]
    return "\n".join(lines) + "\n"


def _build(task: str, bindings: Sequence[Binding]) -> Experiment:
    values: dict[str, dict[str, Any]] = {name: {} for name in SECTIONS}
    for binding in bindings:
        if binding.scope in ("", task):
            section, _, name = binding.name.partition(".")
            values[section][name] = binding.value
            if binding.name == "Train.epochs" and values[section].get("steps") is not None:
                # Both say how long to train, so the later one holds.
                del values[section]["steps"]
    sections: dict[str, Any] = {name.lower(): SECTIONS[name](**given) for name, given in values.items()}
    return Experiment(task=task, **sections)


def _checked(binding: Binding, macros: dict[str, Any], used: set[str]) -> Binding:
    section, _, name = binding.name.rpartition(".")
    try:
        if section not in SECTIONS:
            raise UserError(f"there are no settings called {section}. {suggest(section, SECTIONS)}")
        known = [entry.name for entry in dataclasses.fields(SECTIONS[section])]
        if name not in known:
            raise UserError(f"{section} has no setting {name!r}. {suggest(name, known)}")
        if binding.scope:
            find_task(binding.scope)
            if section == "Run":
                raise UserError("Run's settings hold for all tasks and take no scope.")
        value = SECTIONS[section].checked(name, _expand(binding.value, macros, used, ()))
    except UserError as error:
        raise UserError(f"{binding.place}: {error}") from None
    return dataclasses.replace(binding, value=value)


def _macros(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        return [name for item in value for name in _macros(item)]
    return [value.name] if isinstance(value, _Macro) else []


def _expand(value: Any, macros: dict[str, Any], used: set[str], inside: tuple[str, ...]) -> Any:
    if isinstance(value, list | tuple):
        return [_expand(item, macros, used, inside) for item in value]
    if not isinstance(value, _Macro):
        return value
    if value.name not in macros or value.name in inside:
        raise UserError(f"the macro %{value.name} has no value.")
    used.add(value.name)
    return _expand(macros[value.name], macros, used, (*inside, value.name))


def _read_file(name: str, beside: Path | None, inside: tuple[str, ...]) -> Iterator[Binding]:
    """Looks beside the including file, in the working folder, then among the bundled configs."""
    candidates = [files.as_path(name)]
    if not files.is_remote(name):
        candidates = [*([beside / name] if beside else []), *candidates, files.bundled_root() / name]
    path = next((path for path in candidates if path.exists() and not path.is_dir()), None)
    if path is None:
        root = files.bundled_root()
        found = (path for folder in ("configs", "gin") for path in (root / folder).rglob("*.gin"))
        raise UserError(f"{name}: no such config. {suggest(name, (str(p.relative_to(root)) for p in found))}")
    identity = os.path.realpath(path)
    if identity in inside:
        raise UserError(f"{path}: includes itself.")
    yield from _parse(read_text(path), str(path), path.parent, (*inside, identity))


def _parse(text: str, source: str, folder: Path | None, inside: tuple[str, ...]) -> Iterator[Binding]:
    def place(line: int | None) -> str:
        return f"{source}, line {line}" if folder and line else source

    try:
        statements = list(config_parser.ConfigParser(text.replace("\r\n", "\n"), _Delegate()))
    except (SyntaxError, tokenize.TokenError) as error:
        line = error.lineno if isinstance(error, SyntaxError) else error.args[1][0]
        cause = str(error.args[0]).splitlines()[0].rstrip(".")
        remedy = "Write Section.name = value, with quotes around a string."
        raise UserError(f"{place(line)}: {cause}. {remedy}") from None
    except (UserError, TypeError) as error:
        raise UserError(f"{source}: {error}") from None
    for statement in statements:
        where = place(statement.location.line_num)
        if isinstance(statement, config_parser.IncludeStatement):
            yield from _read_file(statement.filename, folder, inside)
        elif isinstance(statement, config_parser.BindingStatement):
            name = ".".join(part for part in (statement.selector, statement.arg_name) if part)
            yield Binding(name, statement.value, where, statement.scope)
        elif isinstance(statement, config_parser.ImportStatement):
            raise UserError(f"{where}: configs need no import, and none is run.")
