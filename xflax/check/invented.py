"""Invented examples of every family, in a language of few words, so that each batch repeats them."""

import itertools
import random
from pathlib import Path
from typing import Any

from xflax.formats.cloze import MASK, ClozeItem
from xflax.formats.examples import Answer, Question, TaggedSentence, TextExample

WORDS = tuple(map("".join, itertools.product("bdkm", "aou", "lr", "ai")))
LABELS = WORDS[:3]


def examples(family: str, count: int) -> list[Any]:
    """All of one length, in words and in letters, so that a batch with one in each row needs no padding."""
    draw = random.Random(0)
    return [_example(family, str(number), draw.sample(WORDS, 9), draw) for number in range(count)]


def write_topics(folder: Path, lengths: range) -> None:
    """Files for custom_classify. Most words of a text are its label's own."""
    draw = random.Random(0)
    folder.mkdir()
    for name, count in (("train.csv", 1024), ("test-en.csv", 96)):
        lines = ["text,label"]
        for number in range(count):
            topic = number % len(LABELS)
            words = draw.choices(WORDS + WORDS[topic :: len(LABELS)] * len(LABELS) * 2, k=draw.choice(lengths))
            lines.append(f"{' '.join(words)},{LABELS[topic]}")
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _example(family: str, name: str, words: list[str], draw: random.Random) -> Any:
    text, first, second = " ".join(words), " ".join(words[:3]), " ".join(words[3:])
    answer = draw.choice(words[3:])
    return {
        "classify": TextExample(name, "en", first, second, draw.choice(LABELS)),
        "tag": TaggedSentence(name, "en", tuple(words), tuple(draw.choices(LABELS, k=len(words)))),
        "span": Question(name, "en", first, second, (Answer(answer, second.index(answer)),)),
        "masked": TextExample(name, "en", text),
        "cloze": ClozeItem(name, "en", tuple(words[:3]), (*words[3:5], MASK, *words[5:])),
        "retrieve": text,
        "generate": TextExample(name, "en", first, label=f"{words[0]}({words[3]})"),
    }[family]
