"""Numbers for the words of intents and for actions."""

import re
from collections import Counter
from collections.abc import Sequence

from xflax.models.tranx.grammar import Field, Grammar
from xflax.models.tranx.transitions import Action, Step

# Chinese and Japanese have no spaces, so their characters stand alone.
_WORD = re.compile(r"[0-9]+\.[0-9]+|[^\W\u2e80-\u9fff]+|\S")
_UNKNOWN_WORD = 0
REDUCE = 0


def split_words(intent: str) -> list[str]:
    """At least one, since the decoder must attend to something."""
    return _WORD.findall(intent.lower()) or [""]


def most_common(counts: Counter[str], min_count: int, limit: int) -> list[str]:
    kept = (entry for entry, count in counts.items() if count >= min_count)
    return sorted(kept, key=lambda entry: (-counts[entry], entry))[:limit]


class Vocabulary:
    """Actions are numbered: Reduce, the productions; then the end of a primitive field, an unknown token, the tokens.

    The two halves have a softmax each. The unknown token stands for whatever is copied from outside the vocabulary.
    """

    def __init__(self, grammar: Grammar, words: Sequence[str], tokens: Sequence[str]) -> None:
        self.grammar, self.words, self.tokens = grammar, list(words), list(tokens)
        self.actions: list[Action] = [None, *grammar.productions, None, None, *tokens]
        self.end = 1 + len(grammar.productions)
        self.unknown = self.end + 1
        self.word_count = 1 + len(words)
        self.field_ids = {field: number for number, field in enumerate(grammar.fields)}
        self._word_ids = {word: number for number, word in enumerate(words, 1)}
        self._action_ids = {action: number for number, action in enumerate(self.actions)}

    def __eq__(self, other: object) -> bool:
        mine = self.grammar.text, self.words, self.tokens
        return isinstance(other, Vocabulary) and mine == (other.grammar.text, other.words, other.tokens)

    def action_id(self, action: Action) -> int:
        return self._action_ids.get(action, self.unknown)

    def closing(self, field: Field) -> int:
        return self.end if field.is_primitive else REDUCE

    def source_columns(self, words: Sequence[str]) -> dict[str, list[int]]:
        """`places` numbers each word by where it first stands, from 1."""
        return {
            "input_ids": [self._word_ids.get(word, _UNKNOWN_WORD) for word in words],
            "places": [words.index(word) + 1 for word in words],
        }

    def target_columns(self, steps: Sequence[Step], words: Sequence[str]) -> dict[str, list[int]]:
        """`places` says which word a token equals, and `parents` counts steps from 1. In both, 0 is none."""
        ids = [self.closing(field) if action is None else self.action_id(action) for action, field, _ in steps]
        return {
            "input_ids": ids,
            "places": [words.index(step.action) + 1 if step.action in words else 0 for step in steps],
            "fields": [self.field_ids[step.field] for step in steps],
            "parents": [step.parent + 1 for step in steps],
            "parent_rules": [ids[step.parent] if step.parent >= 0 else REDUCE for step in steps],
        }
