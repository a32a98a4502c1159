"""BUCC's margin-based mining, given each side's nearest neighbours on the other."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from xflax.formats.examples import Bitext

# (similarities, sentence numbers), each (sentences, k).
Neighbours = tuple[np.ndarray, np.ndarray]
# (margin, foreign id, English id), by falling margin.
Candidates = list[tuple[float, str, str]]


def distinct(sentences: Mapping[str, str]) -> list[str]:
    """Identical sentences are merged, since they would crowd each other's neighbourhoods."""
    return list(dict.fromkeys(sentences.values()))


def mine(bitext: Bitext, forward: Neighbours, backward: Neighbours) -> tuple[Candidates, int]:
    """Candidate pairs, and how many more were discarded because a sentence has several ids.

    `forward` holds the English neighbours of each distinct foreign sentence; `backward` the reverse.
    """
    forward_mean, backward_mean = forward[0].mean(1), backward[0].mean(1)
    forward_margin, forward_choice = _best_by_margin(forward, forward_mean, backward_mean)
    backward_margin, backward_choice = _best_by_margin(backward, backward_mean, forward_mean)
    margins = np.concatenate([forward_margin, backward_margin])
    foreign = np.concatenate([np.arange(len(forward_mean)), backward_choice])
    english = np.concatenate([forward_choice, np.arange(len(backward_mean))])

    foreign_ids, english_ids = _sole_ids(bitext.foreign), _sole_ids(bitext.english)
    taken_foreign, taken_english = set(), set()
    candidates, ambiguous = [], 0
    order = np.argsort(-margins, kind="stable")
    for margin, left, right in zip(*(column[order].tolist() for column in (margins, foreign, english)), strict=True):
        if left in taken_foreign or right in taken_english:
            continue
        taken_foreign.add(left)
        taken_english.add(right)
        foreign_id, english_id = foreign_ids[left], english_ids[right]
        if foreign_id is None or english_id is None:
            ambiguous += 1
        else:
            candidates.append((margin, foreign_id, english_id))
    return candidates, ambiguous


def best_threshold(candidates: Candidates, gold: Collection[tuple[str, str]]) -> float:
    """Midway between the last margin kept and the next, where F1 is highest. 0 if nothing is right."""
    expected = set(gold)
    correct = np.cumsum([(foreign, english) in expected for _, foreign, english in candidates])
    if not correct.any():
        return 0.0
    last = int(np.argmax(2 * correct / (np.arange(1, len(candidates) + 1) + len(expected))))
    following = min(last + 1, len(candidates) - 1)
    return (candidates[last][0] + candidates[following][0]) / 2


def above(candidates: Candidates, threshold: float) -> list[str]:
    return [f"{foreign}\t{english}" for margin, foreign, english in candidates if margin >= threshold]


def _best_by_margin(neighbours: Neighbours, own_mean: np.ndarray, other_mean: np.ndarray) -> Neighbours:
    similarities, numbers = neighbours
    margins = similarities / ((own_mean[:, None] + other_mean[numbers]) / 2)
    return margins.max(1), numbers[np.arange(len(numbers)), margins.argmax(1)]


def _sole_ids(sentences: Mapping[str, str]) -> Sequence[str | None]:
    """For each distinct sentence, its id; None if it has several."""
    counts = Counter(sentences.values())
    id_of = {sentence: key for key, sentence in sentences.items()}
    return [id_of[sentence] if count == 1 else None for sentence, count in counts.items()]
