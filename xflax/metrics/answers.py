"""Exact match and token F1 between answers, with SQuAD's and MLQA's normalisation."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence

import regex

from xflax.metrics.counting import count_shared
from xflax.metrics.spans import precision_recall_f1
from xflax.metrics.unspaced import SCRIPTS, space_out

AnswerTokenizer = Callable[[str], list[str]]


def _whole_words(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(words.split())})\b")


_ASCII_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_ARTICLES = {
    "en": _whole_words("a an the"),
    "es": _whole_words("un una unos unas el la los las"),
    "de": _whole_words("ein eine einen einem eines einer der die das den dem des"),
    "vi": _whole_words("của là cái chiếc những"),
    # The official scorer removes it inside words too; published scores depend on that.
    "ar": re.compile("ال"),
}
_HAN_CHARACTER = re.compile("([\u4e00-\u9fa5])")
_UNSPACED = regex.compile(SCRIPTS)
_PUNCTUATION = regex.compile(r"\p{P}")
_WIDE_PUNCTUATION = regex.compile(r"[\p{P}&&[\u3000-\u30ff\uff00-\uffef]]", regex.V1)


def squad_tokens(answer: str) -> list[str]:
    return _ARTICLES["en"].sub(" ", _ASCII_PUNCTUATION.sub("", answer.lower())).split()


def any_script_tokens(answer: str) -> list[str]:
    """SQuAD's tokens, and one for each character of a script that has no spaces, whose punctuation goes too."""
    text = unicodedata.normalize("NFC", answer)
    text = (_PUNCTUATION if _UNSPACED.search(text) else _WIDE_PUNCTUATION).sub("", text)
    # Articles go first: the A of 维生素A is none.
    return space_out(" ".join(squad_tokens(text))).split()


def mlqa_tokens(answer: str, language: str) -> list[str]:
    text = _ASCII_PUNCTUATION.sub("", answer.lower())
    text = "".join(character for character in text if not unicodedata.category(character).startswith("P"))
    if language in _ARTICLES:
        text = _ARTICLES[language].sub(" ", text)
    if language == "zh":
        text = _HAN_CHARACTER.sub(r" \1 ", text)
    return text.split()


def token_f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    return precision_recall_f1(count_shared(predicted, gold), len(predicted), len(gold))[2]


def score_answer(
    prediction: str, answers: Sequence[str], tokenize: AnswerTokenizer = squad_tokens
) -> tuple[float, float]:
    """(exact match, F1) from 0 to 1, each the best over the gold answers."""
    predicted = tokenize(prediction)
    if prediction in answers:
        return 1.0, float(bool(predicted))
    golds = [tokenize(answer) for answer in set(answers)]
    return float(predicted in golds), max((token_f1(predicted, gold) for gold in golds), default=0.0)
