"""The user's own code that a config names: importing it, giving it its arguments, and knowing when it changes."""

import ast
import contextlib
import difflib
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gin

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.references import Reference, items_of, mapped, split_key

# results.json records their versions, and a run outlasts an upgrade of them.
_LIBRARIES = ("xflax", "jax", "flax", "optax", "numpy", "gin")


def folder_of(module: str, folders: Iterable[Path]) -> str | None:
    """The first of `folders` that holds it, or else of those on the path. None if it is installed."""
    folders = [*folders, *(Path(folder) for folder in sys.path if not _is_installed(folder))]
    top = module.partition(".")[0]
    names = (f"{top}.py", f"{top}/__init__.py", f"{module.replace('.', '/')}.py")
    return next((str(one.resolve()) for one in folders if any((one / name).is_file() for name in names)), None)


def import_all(modules: Iterable[str], folders: Iterable[str] = ()) -> None:
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    for name in modules:
        _imported(name)


def find(name: str) -> Any:
    """What gin knows by the name, or else what lies at that dotted path."""
    return gin.get_configurable(name) if is_registered(name) else _imported(name)


def is_registered(name: str) -> bool:
    """Whether it is marked with @gin.configurable or gin.register."""
    try:
        return bool(gin.get_configurable(name))
    except (ValueError, KeyError):
        return False


def resolve(value: Any, bindings: Mapping[str, Any], inside: tuple[Reference, ...] = ()) -> Any:
    """With each reference in `value` as what it names, given its bound arguments."""

    def one(item: Any) -> Any:
        if not isinstance(item, Reference):
            return item
        if item in inside:
            raise UserError(f"{item} is among its own arguments.")
        given = {parameter: bindings[key] for parameter, key in arguments_of(item, bindings).items()}
        target, arguments = find(item.name), resolve(given, bindings, (*inside, item))
        target = functools.partial(target, **arguments) if arguments else target
        return call(item, target) if item.is_called else target

    return mapped(value, one)


def arguments_of(reference: Reference, bindings: Mapping[str, Any]) -> dict[str, str]:
    """The key that binds each of its parameters. One in its scope beats one in none."""
    keys = [(split_key(key), key) for key in sorted(bindings, key=lambda key: "/" in key)]
    return {
        parameter: key
        for (scope, name, parameter), key in keys
        if name == reference.name and scope in ("", reference.scope)
    }


def call(reference: object, target: Any, **given: Any) -> Any:
    """`given` are the arguments that xflax supplies, and so no binding may."""
    if both := sorted(given.keys() & getattr(target, "keywords", {})):
        raise UserError(f"{reference} gets its {both[0]} from xflax. Remove the binding.")
    with reporting(f"Calling {reference} with {' and '.join(given) or 'its bindings'}"):
        return target(**given)


@contextlib.contextmanager
def reporting(what: str) -> Iterator[None]:
    """Gives a failure of the user's code as one message, with the last line of theirs that ran."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_installed(frame.filename)]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{what} failed{place}: {type(error).__name__}: {cause}") from error


def check_parameter(key: str) -> None:
    _, name, parameter = split_key(key)
    with reporting(f"Reading the parameters of {name}"):
        known = inspect.signature(find(name)).parameters
    if parameter not in known and not any(one.kind is one.VAR_KEYWORD for one in known.values()):
        raise UserError(f"{name} has no parameter {parameter!r}. {suggest(parameter, known)}")


def effective(experiment: Experiment) -> dict[str, Any]:
    """The bindings that something reads: a reference that is used, or a configurable that gin knows."""
    bindings = experiment.bindings
    read = set(_registered(bindings))
    for _ in range(len(bindings)):
        values = [value for key, value in experiment.settings().items() if key in read or key not in bindings]
        read |= {key for reference in items_of(values, Reference) for key in arguments_of(reference, bindings).values()}
    return {key: value for key, value in bindings.items() if key in read}


@contextlib.contextmanager
def bound(experiment: Experiment) -> Iterator[None]:
    """Imports its code. Inside, what is marked @gin.configurable gets its bindings wherever it is called."""
    import_all(experiment.run.imports, experiment.run.import_paths)
    if idle := sorted(experiment.bindings.keys() - effective(experiment)):
        raise UserError(f"{idle[0]} is bound, but no setting refers to {split_key(idle[0])[1]}.")
    # Gin has no public way to undo one binding, and the caller's program may have some of its own.
    state = gin.config._CONFIG
    before = {key: dict(values) for key, values in state.items()}
    for key in experiment.bindings:
        check_parameter(key)
    _forget_traces(registered := _registered(experiment.bindings))
    try:
        with gin.unlock_config():
            for key in registered:
                gin.bind_parameter(key, resolve(experiment.bindings[key], experiment.bindings))
        yield
    finally:
        state.clear()
        state.update(before)
        _forget_traces(registered)


def bound_by_task(experiments: Iterable[Experiment]) -> Callable[[str], contextlib.AbstractContextManager[None]]:
    by_task = {experiment.task: experiment for experiment in experiments}
    return lambda task: bound(by_task[task]) if task in by_task else contextlib.nullcontext()


def names_in(experiment: Experiment) -> list[str]:
    """Of all that it imports or refers to."""
    return [*experiment.run.imports, *(one.name for one in items_of(list(experiment.settings().values()), Reference))]


def source_hashes(names: Iterable[str], *others: Any) -> dict[str, str]:
    """Of the modules that define what is named and `others`, and of the user's further modules that those import."""
    hashes, waiting = {}, []
    for thing in (*map(find, names), *others):
        module = inspect.getmodule(thing)
        top = module.__name__.partition(".")[0] if module else ""
        if module and top not in (*_LIBRARIES, *sys.stdlib_module_names):
            if path := getattr(module, "__file__", None):
                waiting.append((module.__name__, Path(path)))
            else:  # In a notebook.
                with contextlib.suppress(OSError, TypeError):
                    hashes[thing.__qualname__] = hashlib.sha256(inspect.getsource(thing).encode()).hexdigest()
    while waiting:
        name, path = waiting.pop()
        if name not in hashes:
            hashes[name] = files.sha256(path)
            waiting += _own_imports(name, path) if path.suffix == ".py" else ()
    return dict(sorted(hashes.items()))


def _own_imports(module: str, path: Path) -> Iterator[tuple[str, Path]]:
    """The name and file of each module that its source imports, from its own package or from none that is installed."""
    package, names = module if path.stem == "__init__" else module.rpartition(".")[0], [module]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{origin}.{alias.name}" for alias in node.names]
    for top, *rest in (name.split(".") for name in names):
        spec = PathFinder.find_spec(top) if top not in _LIBRARIES else None
        roots = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
        for root in (root for root in roots if top == module.partition(".")[0] or not _is_installed(root)):
            for count in range(len(rest) + 1):
                place = Path(root, *rest[:count])
                found = [file for file in (place.with_suffix(".py"), place / "__init__.py") if file.is_file()]
                yield from ((".".join([top, *rest[:count]]), file) for file in found)


def _registered(bindings: Mapping[str, Any]) -> list[str]:
    """The keys that gin applies by itself. Of two names for one parameter, the later holds."""
    parts = {key: split_key(key) for key in bindings if "/" not in key}
    return list({(find(name), own): key for key, (_, name, own) in parts.items() if is_registered(name)}.values())


def _forget_traces(changed: Sequence[str]) -> None:
    """A function that JAX has traced would keep the values that it was traced with."""
    if changed and (jax := sys.modules.get("jax")):
        jax.clear_caches()


def _imported(name: str) -> Any:
    found, parts = None, name.split(".")
    for count, part in enumerate(parts, 1):
        path = ".".join(parts[:count])
        with reporting(f"Importing {name}"):
            if count > 1 and hasattr(found, part):
                found = getattr(found, part)
            elif (count == 1 or hasattr(found, "__path__")) and (path in sys.modules or importlib.util.find_spec(path)):
                found = importlib.import_module(path)
            else:
                hint = "Import it in a gin file that lies beside it, or add its folder to PYTHONPATH." * (count == 1)
                hint += suggest(part, dir(found)) if difflib.get_close_matches(part, dir(found), cutoff=0.75) else ""
                raise UserError(f"{name} cannot be imported: there is no {path}. {hint}".strip())
    return found


def _is_installed(file: str) -> bool:
    roots = (Path(inspect.__file__).parent, Path(__file__).parent)
    return file.startswith("<") or "-packages" in file or any(Path(file).is_relative_to(root) for root in roots)
