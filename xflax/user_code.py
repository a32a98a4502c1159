"""The user's own code that a config names: importing it, giving it its arguments, and knowing when it changes."""

import contextlib
import difflib
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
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
        target, arguments = find(item.name), resolve(arguments_of(item, bindings), bindings, (*inside, item))
        target = functools.partial(target, **arguments) if arguments else target
        return call(item, target) if item.is_called else target

    return mapped(value, one)


def arguments_of(reference: Reference, bindings: Mapping[str, Any]) -> dict[str, Any]:
    """Those bound in its scope come after those bound in none."""
    keys = sorted((key for key in bindings if _binds(key, reference)), key=lambda key: "/" in key)
    return {split_key(key)[2]: bindings[key] for key in keys}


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
    read = {key for key in bindings if "/" not in key and is_registered(split_key(key)[1])}
    for _ in range(len(bindings)):
        values = [value for key, value in experiment.settings().items() if key in read or key not in bindings]
        read |= {key for key in bindings for reference in items_of(values, Reference) if _binds(key, reference)}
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
    try:
        with gin.unlock_config():
            for key, value in experiment.bindings.items():
                check_parameter(key)
                if "/" not in key and is_registered(split_key(key)[1]):
                    gin.bind_parameter(key, resolve(value, experiment.bindings))
        yield
    finally:
        state.clear()
        state.update(before)


def source_hashes(experiment: Experiment, *others: Any) -> dict[str, str]:
    """Of the modules that it names or that define `others`, and of the user's further modules that those use."""
    names = [*experiment.run.imports, *(one.name for one in items_of(list(experiment.settings().values()), Reference))]
    waiting: list[Any] = [*map(find, names), *others]
    hashes = {}
    while waiting:
        module = inspect.getmodule(thing := waiting.pop())
        top = module.__name__.partition(".")[0] if module else ""
        if not module or module.__name__ in hashes or top in _LIBRARIES or top in sys.stdlib_module_names:
            continue
        if path := getattr(module, "__file__", None):
            hashes[module.__name__] = files.sha256(Path(path))
            for used in filter(None, map(inspect.getmodule, list(vars(module).values()))):
                if used.__name__.partition(".")[0] == top or not _is_installed(getattr(used, "__file__", None) or "<"):
                    waiting.append(used)
        else:  # In a notebook.
            with contextlib.suppress(OSError, TypeError):
                hashes[thing.__qualname__] = hashlib.sha256(inspect.getsource(thing).encode()).hexdigest()
    return dict(sorted(hashes.items()))


def _binds(key: str, reference: Reference) -> bool:
    scope, name, _ = split_key(key)
    return name == reference.name and scope in ("", reference.scope)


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
