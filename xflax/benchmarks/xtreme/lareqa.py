"""LAReQA: for each of XQuAD's questions, find the sentences that answer it among those of all 11 languages."""

import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xflax.benchmarks.xtreme.languages import XQUAD
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.examples import Question
from xflax.formats.own.queries import Candidate, Query
from xflax.formats.squad import read_squad
from xflax.formats.text import read_json
from xflax.tasks.supply import BorrowingSupply

# Where an English sentence ends, unless that is after an initial or a usual abbreviation.
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Dr|St|Jr|No|Mt|vs))(?<!\b(?:Mrs|Rev|Gen|Vol|e\.g|i\.e))(?<!\b[cv])"
    r"""[.?!]["”')\]]*(?=\s+["“(]?[A-Z0-9])"""
)

Span = Sequence[int]


@dataclass
class _Collection:
    candidates: list[Candidate] = field(default_factory=list)
    # By language: each question, with its paragraph's number.
    questions: dict[str, list[tuple[Question, int]]] = field(default_factory=dict)
    # By question id, in all languages.
    relevant: dict[str, list[Candidate]] = field(default_factory=lambda: defaultdict(list))


def read_lareqa(folder: DataFolder, split: str, language: str) -> list[Query] | None:
    if split != "test" or language not in (found := _collection(folder)).questions:
        return None
    return [
        Query(one.id, language, one.question, tuple(found.relevant[one.id]), passage)
        for one, passage in found.questions[language]
    ]


def read_pool(folder: DataFolder, split: str) -> list[Candidate]:
    """Of every language that is there, whichever are tested."""
    found = _collection(folder)
    if lacking := [code for code in XQUAD if code not in found.questions]:
        folder.note(f"the pool lacks {' '.join(lacking)}, which makes this another task", partial=True)
    return found.candidates


class SquadSupply(BorrowingSupply):
    """SQuAD's questions, each with the sentence in which its answer starts."""

    def read(self, split: str, language: str) -> Any:
        if not self._borrows(split, language) or (questions := super().read(split, language)) is None:
            return super().read(split, language)
        if (split, language) not in self._examples:
            self._examples[split, language] = list(map(_with_its_sentence, questions))
        return self._examples[split, language]


def sentence_spans(text: str) -> list[Span]:
    """SQuAD comes without. They cover the text."""
    return list(itertools.pairwise([0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]))


def _with_its_sentence(question: Question) -> Query:
    if not question.label:
        return Query(question.id, question.language, question.question)
    context, start = question.context, question.label[0].start
    first, last = next(span for span in sentence_spans(context) if start < span[1])
    key = f"{zlib.crc32(context.encode())}_{first}"
    answer = Candidate(key, question.language, _glued(context[first:last].strip(), context))
    return Query(question.id, question.language, question.question, (answer,))


def _glued(sentence: str, paragraph: str) -> str:
    """As in XTREME-R, with nothing between the two."""
    return (sentence + paragraph).replace("\n", "")


def _collection(folder: DataFolder) -> _Collection:
    if folder.contents is None:
        found = _Collection()
        for language in XQUAD:
            if path := folder.find(f"xquad-r/{language}.json") or folder.prepared(f"{language}.json"):
                _add(found, folder, path, language)
        folder.contents = found
    return folder.contents


def _add(found: _Collection, folder: DataFolder, path: Path, language: str) -> None:
    questions, kept, lost = iter(read_squad(path, language)), found.questions.setdefault(language, []), 0
    paragraphs = (paragraph for article in read_json(path)["data"] for paragraph in article["paragraphs"])
    for number, paragraph in enumerate(paragraphs, 1):
        context, spans = paragraph["context"], paragraph.get("sentence_breaks")
        if not isinstance(spans, list) or not all(_is_span(span, context) for span in spans):
            cause = f"paragraph {number} needs sentence_breaks within its text. Give XQuAD-R's files, not XQuAD's"
            raise UserError(f"{path}: {cause}.")
        texts = [_glued(context[start:end], context) for start, end in spans]
        candidates = [Candidate(f"{language}_{number}_{place}", language, text) for place, text in enumerate(texts)]
        found.candidates += candidates
        for question in itertools.islice(questions, len(paragraph["qas"])):
            at = question.label[0].start if question.label else -1
            answer = next((text for text, (start, end) in zip(texts, spans, strict=True) if start <= at < end), None)
            found.relevant[question.id] += [candidate for candidate in candidates if candidate.text == answer]
            kept += [(question, number)] if answer else []
            lost += not answer
    if lost:
        folder.note(f"{language}: {lost} questions have no answer in any sentence, and are left out", partial=True)


def _is_span(span: Any, text: str) -> bool:
    are_numbers = isinstance(span, list) and len(span) == 2 and all(type(end) is int for end in span)
    return are_numbers and 0 <= span[0] <= span[1] <= len(text)
