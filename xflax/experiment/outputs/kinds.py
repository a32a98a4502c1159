"""For each format of predictions: what an answer may look like in another system's file, and what a wrong one is."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from xflax.benchmarks.codexglue.cloze import ClozeAccuracy
from xflax.errors import UserError, excerpt
from xflax.experiment.outputs.gold import Gold
from xflax.formats.answer_table import Row
from xflax.formats.code_lines import from_line, to_line
from xflax.formats.own.columns import clean_label
from xflax.formats.own.label_lists import is_label_list
from xflax.formats.own.lists import is_list, is_printed, parse_printed
from xflax.formats.own.numbers import is_number, read_numbers
from xflax.formats.own.queries import Candidate, candidate_of
from xflax.formats.predictions import INVALID, check_spelling, read_labels, read_tags
from xflax.formats.table import is_json
from xflax.formats.text import parse_json, read_json, read_lines, suffix_of
from xflax.metrics.code_bleu import parses
from xflax.tasks.choice_scorer import NO_CHOICE, ChoiceAccuracy
from xflax.tasks.code_scorer import CodeBleu
from xflax.tasks.labels import merge_key
from xflax.tasks.measured_scorers import Correlations, LabelSetF1
from xflax.tasks.own_scorers import OwnTags
from xflax.tasks.ranking_scorer import Ranking
from xflax.tasks.scorers import Accuracy, Alignment, AnswerOverlap, MinedPairs, Scorer, SpanF1
from xflax.tasks.slot_scorer import OUTSIDE, IntentsAndSlots
from xflax.tasks.task import Task
from xflax.tasks.text_scorer import TextOverlap

_SPAN_TAG = re.compile("[BIES]-.")
# What `csv_lines` may have put before a formula.
_GUARD = re.compile(r"(?:\A|(?<=[;|\t\r\n]))'(?=[\s\"]*[=+\-@＝＋－＠])")


class Malformed(UserError):
    """One item's answer cannot be scored."""


class _Line(str):
    """Of plain text, in which a line break is written as a backslash and n."""


@dataclass
class Kind:
    scorer: Scorer
    path: Path
    # The labels of this language and of all, and the classes that the task is known to have besides.
    gold: Any
    golds: Collection[Any]
    listed: Sequence[str] = ()
    pool: Sequence[Candidate] = ()
    # Whether to go on where most answers are spelt unlike the labels.
    is_lenient: bool = False
    # Whether spellings of a label that differ only in case, width or a final full stop are one.
    merges: bool = False
    known: set[str] = field(init=False)

    # What the names are called that are not among `known`, and what becomes of them and of a malformed item.
    unknown, if_unknown, if_malformed = "", "count as wrong", "count as wrong"

    def __post_init__(self) -> None:
        self.known = (
            {*self.listed, *(name for gold in self.golds for name in self.names(gold))} if self.unknown else set()
        )

    def names(self, values: Any) -> Iterable[str]:
        return self.scorer.classes(values)

    def strangers(self, values: Any) -> Counter[str]:
        names = self.names(values) if self.unknown else ()
        return Counter(name for name in names if name not in self.known and name != INVALID)

    def respelt(self, values: Any) -> Any:
        """With each name as the labels have it, if they were merged."""
        if not (self.merges and self.unknown):
            return values
        if isinstance(values, str):
            return values if values in self.known else self._spellings.get(merge_key(values), values)
        if isinstance(values, list | tuple):
            return type(values)(map(self.respelt, values))
        return values

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """In tag sets that mark no spans, `a` and `A` may well differ."""
        return {
            merge_key(name): name for name in sorted(self.known) if not isinstance(self, Tags) or _SPAN_TAG.match(name)
        }

    def may_be_whole(self, line: str) -> bool:
        """Whether a line that seems to begin with an id may as well be all answer."""
        return False

    def _split(self, answer: Any) -> Any:
        """A text of names, with spaces between them, or commas unless a name has one."""
        if not isinstance(answer, str) or is_list(answer):
            return answer
        return (answer if self._has_commas else re.sub("[,;]", " ", answer)).split()

    @cached_property
    def _has_commas(self) -> bool:
        return any("," in name or ";" in name for name in self.known)

    def plain(self) -> list[Row]:
        """The answers in a file that is no table, unchecked."""
        if suffix_of(self.path) == ".json":
            if isinstance(content := read_json(self.path), dict):
                return [Row(f"id {excerpt(key)}", answer, clean_label(key)) for key, answer in content.items()]
            return _numbered(content if isinstance(content, list) else [content], "entry")
        return _numbered(map(self._json_line, read_lines(self.path)) if is_json(self.path) else self.lines(), "item")

    def lines(self) -> Iterable[Any]:
        lines = read_lines(self.path, keep_closing_blanks=True)
        # An empty line is an empty answer, even at the end.
        return map(_Line, lines if "".join(lines[len(self.gold) :]).strip() else lines[: len(self.gold)])

    def unguarded(self, text: str) -> str:
        return text if text in self.known else _GUARD.sub("", text)

    def parse(self, answer: Any, gold: Any) -> Any:
        """Raises Malformed."""
        raise NotImplementedError

    def wrong(self, gold: Any) -> Any:
        raise NotImplementedError

    def settle(self, values: list[Any], rows: Sequence[Row | None]) -> list[Any]:
        """Once all are parsed. `rows` has None for each item that was made wrong."""
        return values

    def stored(self, values: Any) -> Any:
        """As they are scored, once the strangers are counted."""
        return values

    def _check_some_known(self, names: Sequence[str]) -> None:
        if self.known.isdisjoint(names) and len(names) > 1:
            raise UserError(
                f"{self.path}: none of its answers, such as {excerpt(names[0])}, is a label, such as "
                f"{min(self.known)!r}. Give labels by their names, alone or under a header such as id,prediction."
            )

    def _json_line(self, line: str) -> Any:
        try:
            return parse_json(self.path, line)
        except UserError:
            return None


class Labels(Kind):
    unknown = "answers are outside the label set"

    def lines(self) -> Iterable[Any]:
        return read_labels(self.path)

    def parse(self, answer: Any, gold: Any) -> str:
        if not (label := _name(answer[0] if isinstance(answer, list) and len(answer) == 1 else answer)):
            raise _expected("a label", answer)
        # Labels are compared exactly, and a benchmark's may be spelt unlike a cleaned one.
        return answer if isinstance(answer, str) and answer in self.known else label

    def wrong(self, gold: Any) -> str:
        return INVALID

    def stored(self, values: Any) -> Any:
        names = list(self.names(values))
        if not self.is_lenient:
            check_spelling(self.path, names, sorted(self.known), warns=False)
        self._check_some_known(names)
        kept = [name if name in self.known else INVALID for name in names]
        return dict(zip(values, kept, strict=True)) if isinstance(values, dict) else kept


class Words(Labels):
    """Any of a cloze test's many candidates, of which the labels show few."""

    def plain(self) -> list[Row]:
        if is_json(self.path):
            return super().plain()
        return [Row(f"id {excerpt(key)}", word, key) for key, word in self.scorer.read(self.path).items()]

    def strangers(self, values: Any) -> Counter[str]:
        return super().strangers(values) if self.listed else Counter()

    def stored(self, values: Any) -> Any:
        return values


class RowNumbers(Kind):
    def lines(self) -> Iterable[Any]:
        return read_labels(self.path)

    def parse(self, answer: Any, gold: Any) -> str:
        if not (number := _name(answer)).isdecimal():
            raise _expected("the number of a row, from 0", answer)
        return number

    def wrong(self, gold: Any) -> str:
        return INVALID


class Choices(Kind):
    unknown = "answers are none of their question's choices"

    def __post_init__(self) -> None:
        super().__post_init__()
        assert isinstance(self.scorer, ChoiceAccuracy)
        self._counts = self.scorer.counts(self.gold)

    def lines(self) -> Iterable[Any]:
        return read_labels(self.path)

    def plain(self) -> list[Row]:
        rows = super().plain()
        records = [row.answer if isinstance(row.answer, dict) else {"label": row.answer} for row in rows]
        assert isinstance(self.scorer, ChoiceAccuracy)
        self.scorer.check_order([record.get("idx") for record in records], self.gold, self.path)
        return [Row(row.place, record.get("label"), row.id) for row, record in zip(rows, records, strict=True)]

    def parse(self, answer: Any, gold: Any) -> int:
        if not (number := _name(answer)).isdecimal() or len(number) > 9:
            raise _expected("a choice from 0", answer)
        return int(number)

    def wrong(self, gold: Any) -> int:
        return NO_CHOICE

    def _is_beyond(self, values: Sequence[int]) -> list[bool]:
        return [count is not None and value >= count for value, count in zip(values, self._counts, strict=True)]

    def strangers(self, values: Any) -> Counter[str]:
        return Counter(str(value) for value, beyond in zip(values, self._is_beyond(values), strict=True) if beyond)

    def stored(self, values: Any) -> Any:
        """Without a 0 the file may count from 1, and the scorer's check then refuses it."""
        zeros, last = values.count(0), sum(value == count for value, count in zip(values, self._counts, strict=True))
        if zeros and last > 2 * zeros:
            raise UserError(
                f"{self.path}: {last} answers are one beyond their question's last choice, and only {zeros} are 0. "
                "Does the file count from 1? Choices count from 0."
            )
        pairs = zip(values, self._is_beyond(values), strict=True)
        return [NO_CHOICE if beyond else value for value, beyond in pairs] if 0 in values else values


class Numbers(Kind):
    if_malformed = "get the mean of the other predictions, since a correlation has no wrong answer"

    def lines(self) -> Iterable[Any]:
        return read_labels(self.path)

    def may_be_whole(self, line: str) -> bool:
        return bool(re.fullmatch(r"\d+,\d+", line.strip()))

    def parse(self, answer: Any, gold: Any) -> Any:
        if not is_number(answer):
            raise _expected("a number", answer)
        return answer

    def wrong(self, gold: Any) -> None:
        return None

    def settle(self, values: list[Any], rows: Sequence[Row | None]) -> list[Any]:
        numbers = read_numbers(self.path, [(row.place, value) for row, value in zip(rows, values, strict=True) if row])
        mean, given = fmean(numbers), iter(numbers)
        return [next(given) if row else mean for row in rows]


class LabelSets(Kind):
    unknown, if_unknown = "labels are outside the label set", "count as wrong, each as a class of its own in macro-F1"
    if_malformed = "count as having no label"

    def names(self, values: Any) -> Iterable[str]:
        return (label for labels in values for label in labels)

    def parse(self, answer: Any, gold: Any) -> tuple[str, ...]:
        if isinstance(answer, str) and not answer.strip():
            return ()
        if isinstance(answer, str) and not is_label_list(answer):
            answer = [answer] if clean_label(answer) in self.known else re.split("[,;|]", answer)
        return tuple(sorted(set(_names(answer, 'a list such as ["a", "b"], or []'))))

    def stored(self, values: Any) -> Any:
        return [tuple(sorted(set(labels))) for labels in values]

    def wrong(self, gold: Any) -> tuple[str, ...]:
        return ()


class Tags(Kind):
    unknown, if_malformed = "tags are of unknown types", "count as wrong, with no span found"

    def __post_init__(self) -> None:
        super().__post_init__()
        # Whether a type begins a span or goes on with it is no matter of the label set.
        self.known |= {f"{marker}{tag[1:]}" for tag in self.known if _SPAN_TAG.match(tag) for marker in "BIES"}
        self.known |= {"O"} if any(tag.startswith("I-") for tag in self.known) else set()

    def lines(self) -> Iterable[Any]:
        return read_tags(self.path)

    def strangers(self, values: Any) -> Counter[str]:
        types = {tag[2:] for tag in self.known if _SPAN_TAG.match(tag)}
        found = super().strangers(values).elements()
        return Counter(tag[2:] if _SPAN_TAG.match(tag) and tag[2:] not in types else tag for tag in found)

    def parse(self, answer: Any, gold: Any) -> list[str]:
        tags = _names(self._split(answer), "a list of tags")
        if len(tags) != len(gold):
            raise Malformed(f"has {len(tags)} tags, but the sentence has {len(gold)} words.")
        return tags

    def wrong(self, gold: Any) -> list[str]:
        return [INVALID] * len(gold)

    def settle(self, values: list[Any], rows: Sequence[Row | None]) -> list[Any]:
        if not isinstance(self.scorer, OwnTags):
            return values
        new = self.scorer.rewritten(self.names(values), str(self.path))
        return [[new[tag] for tag in tags] for tags in values]

    def stored(self, values: Any) -> Any:
        self._check_some_known(list(self.names(values)))
        return values


class Parses(Kind):
    unknown = "intents and slots are outside the label set"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.known = {OUTSIDE, *(name.removeprefix("intent:") for name in self.known)}

    def names(self, values: Any) -> Iterable[str]:
        return (name for parse in values for name in (parse["intent"], *parse["slots"]))

    def parse(self, answer: Any, gold: Any) -> dict[str, Any]:
        found = _from_notation(answer) if isinstance(answer, _Line) else _structure(answer)
        if not isinstance(found, Mapping) or not (intent := _name(found.get("intent"))):
            raise _expected("an intent, and as slots a name for each word", answer)
        slots = _names(self._split(found.get("slots")), "a list of slots")
        if len(slots) != len(gold["slots"]):
            raise Malformed(f"has {len(slots)} slots, but {len(gold['slots'])} words.")
        return {"intent": intent, "slots": slots}

    def wrong(self, gold: Any) -> dict[str, Any]:
        return {"intent": INVALID, "slots": [OUTSIDE] * len(gold["slots"])}


class Texts(Kind):
    if_malformed = "count as empty"

    def parse(self, answer: Any, gold: Any) -> str:
        if isinstance(answer, _Line):
            return answer.replace("\\n", "\n")
        if not isinstance(answer, str) and not _name(answer):
            raise _expected("a text", answer)
        return answer if isinstance(answer, str) else json.dumps(answer)

    def wrong(self, gold: Any) -> str:
        return ""


class Code(Texts):
    def unguarded(self, text: str) -> str:
        """As in '-'.join(x), the apostrophe may be the code's own."""
        return text if parses(text) else super().unguarded(text)

    def parse(self, answer: Any, gold: Any) -> str:
        if isinstance(answer, _Line):
            return gold if to_line(gold) == answer else from_line(str(answer))
        return super().parse(answer.get("snippet") if isinstance(answer, dict) else answer, gold)


class Rankings(Kind):
    """`xflax predict` lists candidates by their texts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._relevant = {key for gold in self.golds for ids in gold.values() for key in ids}
        self._ids = {candidate.text: candidate.id for candidate in self.pool}
        self._ids |= {key: key for key in (*self._ids.values(), *self._relevant)}

    def parse(self, answer: Any, gold: Any) -> list[str]:
        ranked = answer.split("\t") if isinstance(answer, _Line) else _structure(answer)
        if not isinstance(ranked, list) or not all(map(_name, ranked)):
            raise _expected("a list of candidates, best first", answer)
        return [self._id_of(str(candidate)) for candidate in ranked]

    def may_be_whole(self, line: str) -> bool:
        return line.partition("\t")[0] in self._ids

    def _id_of(self, candidate: str) -> str:
        hashed = candidate_of(candidate, "").id
        return self._ids.get(candidate, hashed if hashed in self._relevant else candidate)

    def wrong(self, gold: Any) -> list[str]:
        return []

    def settle(self, values: list[Any], rows: Sequence[Row | None]) -> list[Any]:
        if set(self._ids.values()).isdisjoint(key for ranked in values for key in ranked):
            raise UserError(
                f"{self.path}: ranks no candidate that the labels know, such as {min(self._relevant)!r}. List "
                "candidates by their ids, or for their texts give --data in place of --labels."
            )
        return values


class Pairs(Kind):
    """An id is a foreign sentence's, and its answer an English one's. A sentence with no row has no translation."""


# A subclass comes before its base.
_KINDS: dict[type[Scorer], type[Kind]] = {
    ChoiceAccuracy: Choices, Alignment: RowNumbers, Accuracy: Labels, OwnTags: Tags, SpanF1: Tags, MinedPairs: Pairs,
    AnswerOverlap: Texts, Correlations: Numbers, LabelSetF1: LabelSets, IntentsAndSlots: Parses, TextOverlap: Texts,
    CodeBleu: Code, Ranking: Rankings, ClozeAccuracy: Words,
}  # fmt: skip


def kind_of(scorer: Scorer) -> type[Kind] | None:
    """None for a scorer with a format of its own, which only it can read."""
    alike = (kind for base, kind in _KINDS.items() if isinstance(scorer, base) and type(scorer).read is base.read)
    return next(alike, None)


def kind_for(
    task: Task, path: Path, gold: Gold, golds: Mapping[str, Any], language: str, is_lenient: bool
) -> Kind | None:
    """`golds` has the labels by language."""
    if not (kind := kind_of(task.scorer)):
        return None
    pool = splits.pool if (splits := gold.splits.get(task.name)) else ()
    merges = bool(kind.unknown) and gold.merges_labels(task.name)
    return kind(task.scorer, path, golds[language], golds.values(), gold.classes(task), pool, is_lenient, merges)


def _numbered(answers: Iterable[Any], word: str) -> list[Row]:
    return [Row(f"{word} {number}", answer) for number, answer in enumerate(answers, 1)]


def _expected(what: str, answer: Any) -> Malformed:
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False, default=str)
    return Malformed(f"expected {what}, found {'nothing' if answer in (None, '') else excerpt(text)}.")


def _name(value: Any) -> str:
    """Empty unless it is one text, number or truth value."""
    if isinstance(value, bool):
        return str(value).lower()
    return clean_label(str(value)) if isinstance(value, str | int | float) and value == value else ""


def _structure(answer: Any) -> Any:
    """A table's cell may hold a list or a dictionary as text."""
    try:
        return parse_printed("", answer) if is_printed(answer) else answer
    except UserError:
        return None


def _names(answer: Any, what: str) -> list[str]:
    if not isinstance(items := _structure(answer), list) or not all(names := list(map(_name, items))):
        raise _expected(what, answer)
    return names


def _from_notation(line: str) -> dict[str, Any]:
    """An intent, a tab, and words as in `wake me at [time : five am]`."""
    intent, _, text = line.partition("\t")
    slots: list[str] = []
    for slot, inside in re.findall(r"\[(\S+) : (.+?)\](?!\S)|\S+", text):
        slots += [slot] * len(inside.split()) if slot else [OUTSIDE]
    return {"intent": intent, "slots": slots}
