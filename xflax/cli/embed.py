"""xflax embed: a vector for each text of a file, made as retrieval makes them."""

import argparse
import io
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.command import as_command
from xflax.formats.examples import TextExample
from xflax.formats.own import plain
from xflax.formats.own.columns import columns_of, composed
from xflax.formats.text import Pipe, read_lines, suffix_of
from xflax.gin_files import load_experiments
from xflax.progress import log
from xflax.runtime import hosts
from xflax.tasks.families import FAMILIES
from xflax.tasks.registry import find_task

# Each flag's setting, type and help.
_FLAGS = {
    "pooling": ("Retrieval.pooling", str, "model, mean or first (default: the folder's own modules, or else mean)"),
    "layer": ("Retrieval.layer", int, "for mean and first; 0 is the embeddings"),
    "prompt": ("Retrieval.prompt", str, "a text to put before each one, such as 'query: '"),
    "prompt_name": ("Retrieval.prompt_name", str, "the name of one of the folder's prompts"),
    "max_length": ("Train.max_length", int, "in pieces (default: what the model allows, up to 8192)"),
}
_LONGEST = 8192
_OTHERWISE = "If each line is one text, add --whole-lines."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name or a folder")
    add("file", metavar="FILE", help="a .txt file with a text on each line, or a table of texts; - is standard input")
    add("--out", metavar="FILE", help="a new .npy or .jsonl file (default: JSON Lines on standard output)")
    for flag, (_, kind, text) in _FLAGS.items():
        add(f"--{flag.replace('_', '-')}", type=kind, help=text)
    add(
        "--whole-lines",
        action="store_true",
        help="each line of a .txt file is one text, even if they look like a table",
    )
    add("--language", default="en", help="of the texts; it matters to XLM (default: en)")
    add("--set", "--gin_bindings", action="append", default=[], metavar="BINDING", help="such as 'Columns.text=2'")


def run(arguments: argparse.Namespace) -> int:
    out = None if arguments.out is None else files.as_path(arguments.out)
    if out is not None and (out.exists() or out.suffix not in (".npy", ".jsonl")):
        raise UserError(f"{out} exists, or ends in neither .npy nor .jsonl. Choose another --out.")
    flags = {"Model.name": arguments.model} | {name: getattr(arguments, flag) for flag, (name, _, _) in _FLAGS.items()}
    bindings = [f"Train.max_length={_LONGEST}", *arguments.set]
    bindings += [f"{name}={value!r}" for name, value in flags.items() if value is not None]
    (experiment,) = load_experiments(["configs/custom/retrieve.gin"], bindings)
    examples = _examples(arguments, experiment)
    with as_command():
        vectors, is_first = _embedded(examples, experiment), hosts.is_first()
    if not is_first:
        return 0
    if out is not None and out.suffix == ".npy":
        np.save(content := io.BytesIO(), vectors)
        files.write_bytes(out, content.getvalue())
    else:
        records = (
            {"id": one.id, "text": one.text, "vector": own.tolist()} for one, own in zip(examples, vectors, strict=True)
        )
        text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        print(text, end="", flush=True) if out is None else files.write_text(out, text)
    log.info(f"Wrote {len(vectors)} vectors of {vectors.shape[1]} values{f' to {out}' if out else ''}.")
    return 0


def _examples(arguments: argparse.Namespace, experiment: Experiment) -> Sequence[TextExample]:
    """A blank line keeps its place, so that the vectors line up with the lines. A line's id is its number."""
    path, reading = files.as_path(arguments.file), replace(columns_of(experiment), language=False)
    if arguments.file == "-" or not (files.is_remote(path) or path.is_file() or path.is_dir()):
        path = Pipe(Path("/dev/stdin") if arguments.file == "-" else path)
    is_plain = suffix_of(path) in ("", ".txt")
    if is_plain:
        lines = read_lines(path, keep_closing_blanks=True, encoding=reading.data.encoding)
        if (blanks := sum(not line.strip() for line in lines)) == len(lines):
            raise UserError(f"{path}: holds no text.")
        if arguments.whole_lines or not plain.is_table(lines, reading, width=1):
            if blanks:
                log.info(f"{path}: blank lines, each embedded as an empty text: {blanks}")
            lines = list(map(composed, lines)) if reading.data.compose_accents else lines
            return [TextExample(str(number), arguments.language, line) for number, line in enumerate(lines, 1)]
        log.info(f"{path}: is read as a table. {_OTHERWISE}")
    read = FAMILIES["classify"].read_own
    assert read
    examples = read(path, arguments.language, reading, labels="ignored")
    if examples[0].second is not None:
        raise UserError(
            f"{path}: holds pairs of texts. Choose one column with Columns.text.{f' {_OTHERWISE}' * is_plain}"
        )
    return examples


def _embedded(examples: Sequence[TextExample], experiment: Experiment) -> np.ndarray:
    from xflax.learners.base import announce
    from xflax.learners.encoder.learner import EncoderLearner
    from xflax.learners.encoder.retrieve import Retrieve
    from xflax.models.pretrained import Pretrained
    from xflax.runtime.layout import Layout
    from xflax.tasks.splits import Splits

    if experiment.retrieval.all_layers:
        raise UserError("A text gets one vector. Remove Retrieval.all_layers, and choose a --layer.")
    if (train := experiment.train).max_length == _LONGEST:
        train = replace(train, max_length=min(_LONGEST, Pretrained(experiment.model.name).config.max_length))
    task, splits = find_task(experiment.task), Splits(test={examples[0].language: examples})
    learner = EncoderLearner(task, replace(experiment, train=train), Layout(experiment.mesh), splits)
    objective = learner.objective
    assert isinstance(objective, Retrieve)
    log.info(f"Pooling: {objective.pooling!r}, at layer {objective.layers(learner.pretrained.config.layers)[0]}.")
    if objective.note:
        log.warning(objective.note[0].upper() + objective.note[1:])
    encoded = learner.encode(examples)
    announce("embed", encoded.changes)
    return learner.decode(learner.load(), examples, encoded, "embed")[:, 0]
