"""xflax predict: labels new text or a file with a finished run's model."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import regex

from xflax import files, user_code
from xflax.benchmarks.custom import parting, paths
from xflax.cli.predicted_records import as_records
from xflax.config import Data
from xflax.errors import UserError, error_at
from xflax.experiment.command import as_command
from xflax.experiment.finished import FinishedRun
from xflax.formats.own import plain
from xflax.formats.own.columns import Reading, columns_of, text_cleaner
from xflax.formats.own.queries import Candidate
from xflax.formats.text import Pipe, read_lines, suffix_of
from xflax.progress import log
from xflax.runtime import hosts

_OTHERWISE = "If each line is one text, add --whole-lines."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN (TEXT... | --file FILE) [options]"
    add = parser.add_argument
    add("run", metavar="RUN", help="the --out folder of a finished run")
    add("texts", nargs="*", metavar="TEXT", help="a text, a sentence to tag, a question or an intent")
    add("--file", help="in the formats of your own data, or .txt with a text on each line; - is standard input")
    add(
        "--second",
        "--context",
        "--choices",
        metavar="TEXT",
        help="the second text of each pair, each question's context, or the choices with | between them",
    )
    add("--candidates", metavar="FILE", help="for a dual encoder: the texts to search, one on each line")
    add(
        "--whole-lines",
        action="store_true",
        help="each line of a .txt file is one text, even if they look like a table or tagged words",
    )
    add(
        "--language",
        help="of the texts; it matters to XLM and to language adapters (default: as the file says, or the source)",
    )
    add("--task", help="which task's model, if the run has several")
    add("--out", metavar="FILE", help="a new file to write in place of standard output")
    add("--format", choices=("text", "jsonl", "csv"), help="default: as --out ends, or else text")
    add("--probabilities", action="store_true", help="add each prediction's probability, and that of every label")
    add("--entities", action="store_true", help="for a tagger: add the type, text and words of each span")
    add(
        "--set",
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="a gin binding, such as 'Columns.text=2'",
    )


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.texts) == (arguments.file is not None):
        raise UserError("Give either texts right after RUN, or --file FILE.")
    out = None if arguments.out is None else files.as_path(arguments.out)
    if out is not None and out.exists():
        raise UserError(f"{out} exists. Remove it, or choose another --out.")
    finished = FinishedRun(files.as_path(arguments.run), arguments.task, arguments.set)
    with user_code.bound(finished.experiment):
        return _predict(finished, arguments, out)


def _predict(finished: FinishedRun, arguments: argparse.Namespace, out: Path | None) -> int:
    kind = _output_format(finished, arguments, out)
    examples, blanks = _examples(finished, arguments)
    pool = _candidates(finished, arguments)
    with as_command():
        given = iter(finished.predict([one for index, one in enumerate(examples) if index not in blanks], pool))
        if not hosts.is_first():
            return 0
    # A blank line keeps its place, so that the output lines up with the input.
    outputs = [None if index in blanks else next(given) for index in range(len(examples))]
    if kind == "text":
        text = finished.task.family.as_text(examples, [one.prediction if one else "" for one in outputs])
    else:
        asked = {"probabilities": arguments.probabilities, "entities": arguments.entities}
        text = as_records(finished.task, examples, outputs, kind, **asked)
    if out is None:
        print(text, end="", flush=True)
    else:
        files.write_text(out, text)
        log.info(f"Wrote {len(examples) - len(blanks)} predictions to {out}.")
    return 0


def _output_format(finished: FinishedRun, arguments: argparse.Namespace, out: Path | None) -> str:
    has_more = arguments.probabilities or arguments.entities
    by_suffix = {".jsonl": "jsonl", ".csv": "csv"}.get(suffix_of(out) if out else "")
    kind = arguments.format or by_suffix or ("jsonl" if has_more else "text")
    if has_more and kind == "text":
        raise UserError("Plain text has no place for --probabilities or --entities. Give --format jsonl or csv.")
    if arguments.entities and not finished.task.family.tags_words:
        raise UserError(f"The {finished.task.name} model tags no words, so it has no --entities.")
    return kind


def _candidates(finished: FinishedRun, arguments: argparse.Namespace) -> list[Candidate]:
    """Each is its own id."""
    if finished.task.family.searches != (arguments.candidates is not None):
        raise UserError("A dual encoder needs --candidates, a file of the texts to search. No other model takes it.")
    if arguments.candidates is None:
        return []
    path, language = files.as_path(arguments.candidates), arguments.language or finished.facts["source_language"]
    lines = read_lines(path, encoding=finished.experiment.data.encoding)
    if not (texts := dict.fromkeys(filter(None, map(text_cleaner(columns_of(finished.experiment)), lines)))):
        raise UserError(f"{path}: holds no text.")
    return [Candidate(text, language, text) for text in texts]


def _examples(finished: FinishedRun, arguments: argparse.Namespace) -> tuple[list[Any], set[int]]:
    """Also, the indexes of those that stand for blank lines."""
    family, language = finished.task.family, arguments.language or finished.facts["source_language"]
    takes_two, flag, second = family.takes_two(finished.facts), family.second_flag, arguments.second
    if second is not None and not takes_two:
        raise UserError(f"The {finished.task.name} model reads one text at a time. Leave out --second and --context.")
    if regex.search(r"\p{Surrogate}", "".join([*arguments.texts, second or ""])):
        raise UserError("A text on the command line is not UTF-8. Put it in a file, and give --file.")

    def example(key: int, text: str, other: str | None) -> Any:
        return finished.example(str(key), language, text, other)

    if arguments.file is None:
        if takes_two and second is None:
            raise UserError(f"The {finished.task.name} model reads two texts. Give the other with {flag}.")
        if not all(text.strip() for text in arguments.texts):
            raise UserError("A text is empty.")
        return [example(index, text, second) for index, text in enumerate(arguments.texts)], set()
    path, reading = _file_of(arguments, columns_of(finished.experiment))
    if arguments.language:
        reading = replace(reading, language=False)
    elif named := _language_in_path(finished, path):
        log.info(f"{path}: is taken to be in {named}. --language names another.")
        language, reading = named, replace(reading, language=reading.language or False)
    if suffix_of(path) not in ("", ".txt"):
        return _as_run_reads(finished, path, language, reading, second), set()
    lines = read_lines(path, keep_closing_blanks=True, encoding=reading.data.encoding)
    blanks, has_both = {index for index, line in enumerate(lines) if not line.strip()}, takes_two and second is None
    if len(blanks) == len(lines):
        raise UserError(f"{path}: holds no text.")
    if not arguments.whole_lines and _has_structure(finished, path, lines, reading, width=1 + has_both):
        log.info(f"{path}: is read as `xflax run` reads data. {_OTHERWISE}")
        try:
            return _as_run_reads(finished, path, language, reading, second), set()
        except UserError as error:
            raise UserError(f"{error} {_OTHERWISE}") from None
    # An example's id is its line number.
    texts = (_two_texts(path, n, line) if has_both else (line, second) for n, line in enumerate(lines, 1))
    return [example(number, *pair) for number, pair in enumerate(texts, 1)], blanks


def _file_of(arguments: argparse.Namespace, reading: Reading) -> tuple[Path, Reading]:
    path = Path("/dev/stdin") if arguments.file == "-" else files.as_path(arguments.file)
    if files.is_remote(path) or path.is_dir() or (path.is_file() and arguments.file != "-"):
        return path, reading
    if arguments.file == "-" and not any("Data.encoding" in binding for binding in arguments.set):
        # What is typed or piped is not in the code page of the run's files.
        reading = replace(reading, data=replace(reading.data, encoding=Data().encoding))
    return Pipe(path), reading


def _language_in_path(finished: FinishedRun, path: Path) -> str | None:
    places = filter(None, map(paths.place_of, (path.name, f"{path.parent.name}/{path.name}")))
    words = [*(place.language for place in places), paths.stem_of(path.name)]
    return next((word for word in words if word in finished.languages or paths.is_surely_language(word)), None)


def _as_run_reads(finished: FinishedRun, path: Path, language: str, reading: Reading, second: str | None) -> list[Any]:
    family = finished.task.family
    if second is not None:
        raise UserError(f"{family.second_flag} goes with plain text. {path.name} must hold both texts of each row.")
    if not family.read_own:
        raise UserError(f"The family {family.name} reads no tables. Give a .txt file with a text on each line.")
    examples = family.read_own(path, language, reading, labels="ignored")
    takes_two = family.takes_two(finished.facts)
    if "pairs" in finished.facts and takes_two != (examples[0].second is not None):
        found, wanted = ("single texts", "pairs") if takes_two else ("pairs", "single texts")
        raise UserError(f"{path}: holds {found}, but the model was trained on {wanted}. Check Columns.second.")
    return _in_languages_of_column(examples, path, reading, tags_words=family.tags_words)


def _in_languages_of_column(examples: list[Any], path: Path, reading: Reading, *, tags_words: bool) -> list[Any]:
    if suffix_of(path) not in ("", *parting.SUFFIXES_WITH_COLUMNS):
        return examples
    sheet = parting.sheet_with([path], reading, "language", tags_words=tags_words)
    # The column that the run's files had need not be in this one.
    if sheet and reading.language and sheet.find(reading.language) is None:
        reading = replace(reading, language=None)
    if not sheet or not (parts := parting.by_language(sheet, reading, tags_words=tags_words)):
        return examples
    if len(sheet.rows) != len(examples):
        raise UserError(f"{path}: has a language for each row, but a row is not an example. Give --language.")
    by_place = {place: language for language, part in parts.items() for place, _ in part.rows}
    return [replace(one, language=by_place[place]) for one, (place, _) in zip(examples, sheet.rows, strict=True)]


def _two_texts(path: Path, number: int, line: str) -> list[str]:
    if len(texts := line.split("\t") if line.strip() else ["", ""]) != 2:
        raise error_at(path, number, "expected two texts with one tab between them.")
    return texts


def _has_structure(finished: FinishedRun, path: Path, lines: list[str], reading: Reading, *, width: int) -> bool:
    """As plain text, a label would be read as part of its text, and a word without its sentence."""
    family = finished.task.family
    if plain.is_table(lines, reading, width=width):
        return True
    if not family.tags_words:
        return False
    numbers = map(str, range(len(reading.data.tag_names)))
    if plain.has_a_tag_on_each_line(lines, [*finished.facts["labels"], *numbers]):
        return True
    filled = [index for index, line in enumerate(lines) if line.strip()]
    # Chinese and Japanese have no spaces either, but are split into characters.
    words = sum(
        len(family.from_text("", "", lines[i], None).words) == 1 and " " not in lines[i].strip() for i in filled
    )
    if len(filled) == 1 or words <= len(filled) / 2:
        return False
    if filled[-1] - filled[0] >= len(filled):
        return True
    if any(" " in lines[index].strip() for index in filled):
        return False
    raise UserError(
        f"{path}: no line holds a space, and none is empty. If the words are one sentence, give a file named .conll. "
        f"{_OTHERWISE}"
    )
