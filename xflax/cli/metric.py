"""xflax metric: lists the metrics, shows one's schema, or computes one from files."""

import argparse
import json
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from xflax import files
from xflax.cli.metric_files import Column, read_inputs
from xflax.errors import UserError
from xflax.formats.text import read_json
from xflax.metrics import MetricWarning, describe, load
from xflax.metrics.interface import find_spec, keyed
from xflax.progress import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s list | show NAME | NAME --predictions FILE --references FILE [options]"
    parser.epilog = "A .json file holds a list, a .jsonl file a value per line, and any other an example per line."
    add = parser.add_argument
    add("name", metavar="NAME", help="a metric, or list, or show")
    add("shown", nargs="?", help=argparse.SUPPRESS)
    add("--predictions", metavar="FILE", help="for mahalanobis, X")
    add("--references", metavar="FILE", nargs="+", action="extend", help="several files give several references")
    add("--sources", metavar="FILE", help="for sari, wiki_split, gleu and comet")
    add(
        "--column",
        action="append",
        default=[],
        metavar="INPUT=NAME",
        help="the column of a table that holds the predictions, references, sources or id; may be repeated",
    )
    add("--config", help="such as multilabel, a suite's task, or a checkpoint")
    add(
        "--option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="VALUE is JSON, a word, or @FILE for a JSON file; may be repeated",
    )


def run(arguments: argparse.Namespace) -> int:
    if (arguments.name == "show") != (arguments.shown is not None):
        raise UserError("Give `list`, `show NAME`, or one metric's name. A config goes after --config.")
    if arguments.name == "list":
        print(describe.listing())
    elif arguments.name == "show":
        print(describe.manual(find_spec(arguments.shown)))
    else:
        print(json.dumps(_plain(_compute(arguments)), indent=2, ensure_ascii=False))
    return 0


def _compute(arguments: argparse.Namespace) -> Mapping[str, Any]:
    spec = find_spec(arguments.name)
    form = spec.variant(None if arguments.config == "default" else arguments.config).inputs
    given = {
        "sources": arguments.sources and [arguments.sources],
        "X" if "X" in form else "predictions": arguments.predictions and [arguments.predictions],
        "references": arguments.references,
    }
    paths = {name: [files.as_path(location) for location in found] for name, found in given.items() if found}
    for name in paths.keys() - form.keys():
        raise UserError(f"{spec.name} takes no --{name}. See `xflax metric show {spec.name}`.")
    for name in form.keys() - paths.keys() - spec.replaced_by.keys():
        raise UserError(f"{spec.name} needs --{'predictions' if name == 'X' else name} FILE.")
    named: dict[str, list[str]] = {}
    for text in arguments.column:
        name, equals, title = text.partition("=")
        if not equals or name not in (*paths, "id"):
            raise UserError(f"--column {text}: expected INPUT=NAME, where INPUT is {', '.join(paths)} or id.")
        named.setdefault(name, []).append(title)
    inputs, columns = read_inputs(paths, form, named, aligned=spec.aligned)
    options = dict(map(_option, arguments.option))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MetricWarning)
        try:
            result = load(spec.name, arguments.config).compute(**inputs | options)
        except UserError as error:
            raise UserError(f"{error}{_whereabouts(str(error), columns)}") from None
    for warning in caught:
        log.warning(str(warning.message))
    return keyed(spec.name, result)


def _whereabouts(message: str, columns: Mapping[str, list[Column]]) -> str:
    """The file, and the line where it has one, of each input that a message names."""
    places = []
    for name, found in columns.items():
        _, named, rest = message.partition(f" {name}")
        index = rest[1:].partition("]")[0] if rest.startswith("[") else ""
        if named:
            line = "".join(f", {place}" for place in found[0].places[int(index) :][:1]) if index.isdecimal() else ""
            places.append(f"{name}: {' and '.join(str(column.path) for column in found)}{line}")
    return f" ({'; '.join(places)})" if places else ""


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--option {text}: expected KEY=VALUE, such as average=macro.")
    if value.startswith("@"):
        return name, read_json(files.as_path(value[1:]))
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError):
        return name, None if value == "None" else value


def _plain(value: Any) -> Any:
    """For JSON, which has neither arrays of numpy's nor NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
