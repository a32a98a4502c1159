"""Reads gin files into experiments and writes experiments back as gin.

Gin's parser reads the syntax, but the bindings are applied here. Gin itself checks neither types,
macros nor scopes, keeps global state, and lets a recipe's scoped value silently beat a later --set.
"""

import contextlib
import dataclasses
import os
import re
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
from xflax.references import Reference, items_of, mapped, recordable, split_key
from xflax.tasks.registry import find_task
from xflax.user_code import check_parameter, effective, find, folder_of, import_all, is_registered

# `sweep/name = [...]` lists the values to try. `variant/x/name = ...` applies when the macro `variant` is 'x'.
SWEEP, VARIANT = "sweep", "variant"
# The first line of a run's config.gin, by which a folder is known to be a run's.
HEADING = "# Run it again with: python -m xflax.launch --config <this file>"
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
# Both of a pair say one thing, so the later one holds: each first, when bound, clears its second.
_REPLACES = {"epochs": "steps", "warmup_steps": "warmup_share"}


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

    @property
    def is_own(self) -> bool:
        """Whether it binds an argument of the user's own code."""
        return "." in self.name and self.name.rpartition(".")[0] not in SECTIONS

    def inner(self) -> "Binding":
        return dataclasses.replace(self, scope=self.scope.partition("/")[2])

    def overrides(self, other: "Binding") -> bool:
        """For some task, if it comes later."""
        return self.name == other.name and (self.scope == other.scope or not self.scope or not other.scope)


@dataclass(frozen=True)
class _Macro:
    name: str


@dataclass(frozen=True)
class _Import:
    module: str
    # What the configs call it.
    alias: str
    place: str
    # The folder of the file that it stands in.
    beside: Path | None


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Reference:
        return Reference.to(name + "()" * evaluate)

    def macro(self, name: str) -> _Macro:
        return _Macro(name)


def load_experiments(
    configs: Sequence[str], overrides: Sequence[str] = (), flags: Sequence[Binding] = (), *, imports: bool = True
) -> list[Experiment]:
    """One experiment per task, and per task that Transfer.after names. Of a task's bindings, the last wins.

    Without `imports`, none of the user's code runs, and so the names of tasks and references go unchecked.
    """
    written, modules = _read(configs, overrides)
    written += flags
    bindings = _one_cell(written)
    macros = {binding.name: binding.value for binding in bindings if "." not in binding.name}
    # A macro may serve only the grid, or another variant.
    varied = [binding.value for binding in written if binding.outer_scope in (SWEEP, VARIANT)]
    used = {macro.name for macro in items_of(varied, _Macro)}
    settings = [_checked(binding, macros, used) for binding in bindings if "." in binding.name]
    for binding in bindings:
        if "." not in binding.name and binding.name not in used:
            raise UserError(
                f"{binding.place}: {binding.name} is no setting, and no %{binding.name} uses it as a macro. "
                "Settings look like Train.epochs."
            )
    run = _with_imports({binding.name: binding.value for binding in settings}, modules)
    references = items_of([binding.value for binding in written], Reference)
    if imports:
        for module in modules:
            with _at(module.place):
                import_all([module.module], run["Run.import_paths"])
        import_all(run["Run.imports"], run["Run.import_paths"])
        for binding in settings:
            _check_names(binding, references)
    if not run["Run.tasks"]:
        raise UserError("No task is set. Start from a config such as configs/xtreme/xnli.gin, or set Run.tasks.")
    settings += [Binding(name, value, "") for name, value in run.items()]
    built = {task: _build(task, settings, references) for task in run["Run.tasks"]}
    while earlier := [one.after for one in built.values() if one.after and one.after not in built]:
        built |= {task: _build(task, settings, references) for task in earlier}
    experiments = list(built.values())
    return [dataclasses.replace(one, bindings=effective(one)) for one in experiments] if imports else experiments


def load_grid(configs: Sequence[str], overrides: Sequence[str] = (), axes: Sequence[str] = ()) -> dict[str, list[Any]]:
    """The values to try, by the name to bind them to. `axes` are written without their sweep scope."""
    bindings, _ = _read(configs, overrides, axes)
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


def _with_imports(values: dict[str, Any], modules: Sequence[_Import]) -> dict[str, tuple[str, ...]]:
    """Run's tasks, imports and paths. A module is looked for beside its config, then in the working folder."""
    paths = values.get("Run.import_paths", ())
    found = (folder_of(one.module, [*map(Path, paths), *filter(None, [one.beside]), Path()]) for one in modules)
    return {
        "Run.tasks": values.get("Run.tasks", ()),
        "Run.imports": tuple(dict.fromkeys([*values.get("Run.imports", ()), *(one.module for one in modules)])),
        "Run.import_paths": tuple(dict.fromkeys([*paths, *filter(None, found)])),
    }


def _axis_values(axis: Binding, macros: dict[str, Any]) -> list[Any]:
    if not isinstance(axis.value, list | tuple) or not axis.value:
        raise UserError(f"{axis.place}: give {axis.key} a list of the values to try, such as [1, 2, 3].")
    if axis.name == "Run.out":
        raise UserError(f"{axis.place}: a sweep names its cells' folders itself, so Run.out cannot vary.")
    for value in axis.value if "." in axis.name else ():
        _checked(dataclasses.replace(axis, value=value), macros, set())
    values = list(_expand(axis.value, macros, set(), ()))
    values = values if axis.is_own else [list(value) if isinstance(value, tuple) else value for value in values]
    if repeated := [value for value in values if values.count(value) > 1]:
        raise UserError(f"{axis.place}: {axis.key} lists {repeated[0]!r} twice.")
    return values


def _read(
    configs: Sequence[str], overrides: Sequence[str], axes: Sequence[str] = ()
) -> tuple[list[Binding], list[_Import]]:
    """In the bindings, each of the user's configurables has its full name."""
    statements = [statement for name in configs for statement in _read_file(name, None, ())]
    statements += [
        statement for override in overrides for statement in _parse(override, f"--set {override!r}", None, ())
    ]
    modules, bindings = items_of(statements, _Import), items_of(statements, Binding)
    for axis in axes:
        given = items_of(list(_parse(axis, f"--grid {axis!r}", None, ())), Binding)
        bindings += [dataclasses.replace(one, scope=f"{SWEEP}/{one.scope}".rstrip("/")) for one in given]

    def in_full(name: str) -> str:
        top, dot, rest = name.partition(".")
        meant = (one.module for one in modules if one.alias == top and not f"{name}.".startswith(f"{one.module}."))
        return next(meant, top) + dot + rest

    def spelt_out(item: Any) -> Any:
        if not isinstance(item, Reference):
            return item
        return Reference.to(f"{item.scope}/{in_full(item.name)}{'()' * item.is_called}".removeprefix("/"))

    bindings = [dataclasses.replace(one, value=mapped(one.value, spelt_out)) for one in bindings]
    referred = {reference.name for reference in items_of([one.value for one in bindings], Reference)}
    for index, binding in enumerate(bindings):
        if binding.is_own:
            _, name, parameter = split_key(in_full(binding.name))
            # As in gin, the end of a name will do.
            meant = [name] if name in referred else sorted(one for one in referred if one.endswith(f".{name}"))
            if len(meant) > 1:
                raise UserError(f"{binding.place}: {name} could be {' or '.join(meant)}. Write it in full.")
            bindings[index] = dataclasses.replace(binding, name=f"{[*meant, name][0]}.{parameter}")
    return bindings, modules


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
    """Every setting spelt out, scoped where the tasks differ. An address loses its user and password."""
    by_task = {experiment.task: experiment.settings() for experiment in experiments}
    lines, section = [HEADING], ""
    lines += [f"import {module}" for module in experiments[0].run.imports]
    for name in dict.fromkeys(name for values in by_task.values() for name in values if name != "Run.imports"):
        if name.rpartition(".")[0] != section:
            section = name.rpartition(".")[0]
            lines.append("")
        spelt = {task: repr(values[name]) for task, values in by_task.items() if name in values}
        if len(spelt) == len(by_task) and len(set(spelt.values())) == 1:
            lines.append(f"{name} = {spelt[experiments[0].task]}")
        else:
            lines += [f"{task}/{name} = {value}" for task, value in spelt.items()]
    return _CREDENTIALS.sub("", "\n".join(lines) + "\n")


def _build(task: str, bindings: Sequence[Binding], references: Sequence[Reference]) -> Experiment:
    values: dict[str, dict[str, Any]] = {name: {} for name in SECTIONS}
    own: dict[str, Any] = {}
    for binding in bindings:
        for_task, key = _task_and_key(binding, references)
        section, _, name = binding.name.rpartition(".")
        if for_task in ("", task) and binding.is_own:
            own.pop(key, None)  # The order says which of two names for one parameter came later.
            own[key] = binding.value
        elif for_task in ("", task):
            values[section][name] = binding.value
            if section == "Train":
                values[section].pop(_REPLACES.get(name, ""), None)
    sections: dict[str, Any] = {name.lower(): SECTIONS[name](**given) for name, given in values.items()}
    return Experiment(task=task, bindings=own, **sections)


def _task_and_key(binding: Binding, references: Sequence[Reference]) -> tuple[str, str]:
    """A scope is a task, but for its end if a reference such as @small/mine.Net has that."""
    for inner in (binding, binding.inner()) if binding.is_own else ():
        if inner.scope and any(reference.scope == inner.scope for reference in references):
            return binding.scope.removesuffix(inner.scope).rstrip("/"), inner.key
    return binding.scope, binding.name


def _checked(binding: Binding, macros: dict[str, Any], used: set[str]) -> Binding:
    section, _, name = binding.name.rpartition(".")
    with _at(binding.place):
        value = _expand(binding.value, macros, used, ())
        if binding.is_own:
            return dataclasses.replace(binding, value=recordable(binding.name, value))
        known = [entry.name for entry in dataclasses.fields(SECTIONS[section])]
        if name not in known:
            raise UserError(f"{section} has no setting {name!r}. {suggest(name, known)}")
        if binding.scope and section == "Run":
            raise UserError("Run's settings hold for all tasks and take no scope.")
        return dataclasses.replace(binding, value=SECTIONS[section].checked(name, value))


def _check_names(binding: Binding, references: Sequence[Reference]) -> None:
    """Of its tasks, its references and its configurable, once the user's code is imported."""
    task, key = _task_and_key(binding, references)
    scope, name, _ = split_key(key)
    named = [task, binding.value if binding.name == "Transfer.after" else None]
    with _at(binding.place):
        for asked in filter(None, binding.value if binding.name == "Run.tasks" else named):
            find_task(asked)
        for reference in items_of(binding.value, Reference):
            find(reference.name)
        if binding.is_own:
            if scope and (scope, name) not in [(reference.scope, reference.name) for reference in references]:
                raise UserError(f"a scope reaches only what is referred to with it, and there is no @{scope}/{name}.")
            referred = [reference.name for reference in references]
            if name not in referred and not is_registered(name):
                raise UserError(
                    f"there are no settings called {name}, and no @reference to it. "
                    + suggest(name, [*SECTIONS, *referred])
                )
            check_parameter(binding.name)


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def _expand(value: Any, macros: dict[str, Any], used: set[str], inside: tuple[str, ...]) -> Any:
    def expanded(item: Any) -> Any:
        if not isinstance(item, _Macro):
            return item
        if item.name not in macros or item.name in inside:
            raise UserError(f"the macro %{item.name} has no value.")
        used.add(item.name)
        return _expand(macros[item.name], macros, used, (*inside, item.name))

    return mapped(value, expanded)


def _read_file(name: str, beside: Path | None, inside: tuple[str, ...]) -> Iterator[Binding | _Import]:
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


def _parse(text: str, source: str, folder: Path | None, inside: tuple[str, ...]) -> Iterator[Binding | _Import]:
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
        elif isinstance(statement, config_parser.ImportStatement) and not statement.module.startswith("__gin__."):
            alias = statement.alias or (statement.module.rpartition(".")[2] if statement.is_from else "")
            yield _Import(statement.module, alias, where, None if files.is_remote(folder) else folder)
