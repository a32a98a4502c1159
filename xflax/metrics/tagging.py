"""seqeval's report, by its lenient rules or strictly by a tagging scheme."""

import functools
import itertools
import operator
import re
from typing import Any, NamedTuple

import numpy as np

from xflax.errors import UserError
from xflax.metrics.classification import divide
from xflax.metrics.schema import warn
from xflax.metrics.spans import Sentences, SpanCounts, count_spans, parse_prefixed, parse_suffixed


class _Scheme(NamedTuple):
    """Which pairs of neighbouring markers open, continue and close a span.

    `*` is any marker. A closing `=` asks that the two types be the same, and `!` that they differ.
    """

    markers: str
    opens: str
    continues: str
    closes: str


_SCHEMES = {
    "IOB1": _Scheme("IOB", "OI II! BI IB= BB=", "BI= II=", "II! IO IB BO BI! BB="),
    "IOB2": _Scheme("IOB", "*B", "BI= II=", "IO II! IB BO BI! BB"),
    "IOE1": _Scheme("IOE", "OI II! EI EE=", "II= IE=", "II! IO IE! EI= EE="),
    "IOE2": _Scheme("IOE", "OI OE EI EE II! IE!", "II= IE=", "E*"),
    "IOBES": _Scheme("IOBES", "*B *S", "BI= BE= II= IE=", "S* E*"),
    "BILOU": _Scheme("BILOU", "*B *U", "BI= BL= II= IL=", "U* L*"),
    "BMES": _Scheme("BMESO", "*B *S", "BM= BE= MM= ME=", "S* E*"),
}
# BILOU's and BMES's markers, as the lenient rules know them.
_AS_IOBES = str.maketrans("ULM", "SEI")
_PREFIXED_TAG = re.compile(r"O|[BIESULM]([-_].*)?", re.DOTALL)


def seqeval(
    predictions: Sentences,
    references: Sentences,
    *,
    suffix: bool,
    scheme: str | None,
    mode: str | None,
    zero_division: str | int,
    raw_tags: bool,
) -> dict[str, Any]:
    for index, (predicted, gold) in enumerate(zip(predictions, references, strict=True)):
        if len(predicted) != len(gold):
            raise UserError(f"predictions[{index}] has {len(predicted)} tags, but references[{index}] {len(gold)}.")
    found, wanted = (list(itertools.chain.from_iterable(side)) for side in (predictions, references))
    if not wanted:
        raise UserError("every sentence is empty, so there is nothing to score.")
    if not raw_tags:
        _check_tags({*found, *wanted}, predictions, references, suffix)
    if mode:
        counts = _count_strictly(predictions, references, suffix, scheme)
    else:
        if scheme:
            warn(f"scheme={scheme!r} changes nothing without mode='strict'.")
        counts = count_spans(predictions, references, functools.partial(_parse_leniently, suffix, raw_tags))

    occurs = counts.gold + counts.predicted > 0
    # One entry per type, and then their sum.
    correct, given, expected = (
        np.append(row[occurs], row.sum()) for row in (counts.correct, counts.predicted, counts.gold)
    )
    precision = divide(correct, given, zero_division, "precision")
    recall = divide(correct, expected, zero_division, "recall")
    f1 = divide(2 * precision * recall, precision + recall, 0, "f1")
    keys = ("precision", "recall", "f1", "number")
    columns = (column.tolist() for column in (precision, recall, f1, expected))
    *by_type, overall = (dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True))
    return {
        **dict(zip(itertools.compress(counts.types, occurs), by_type, strict=True)),
        **{f"overall_{key}": overall[key] for key in keys[:3]},
        "overall_accuracy": sum(map(operator.eq, found, wanted)) / len(wanted),
    }


def _parse_leniently(suffix: bool, raw: bool, tag: str) -> tuple[str, str]:
    marker, kind = parse_suffixed(tag) if suffix else parse_prefixed(tag)
    return marker if raw else marker.translate(_AS_IOBES), kind


def _check_tags(tags: set[str], predictions: Sentences, references: Sentences, suffix: bool) -> None:
    def has_marker(tag: str, at_end: bool) -> bool:
        return bool(_PREFIXED_TAG.fullmatch(tag[::-1] if at_end else tag))

    if not (odd := {tag for tag in tags if not has_marker(tag, suffix)}):
        return
    place, tag = _first_of(odd, predictions, references)
    if tag.lstrip("-").isdecimal():
        remedy = "Numbers do not say where spans begin: give the tags' names."
    elif has_marker(tag, not suffix):
        remedy = f"Set suffix={not suffix} if the marker stands at the other end."
    else:
        remedy = "For part-of-speech tags use accuracy. If neighbours of one type form a span, mark each with I-."
    raise UserError(
        f"{place}: expected O or a tag such as {'PER-B' if suffix else 'B-PER'}, but got {tag!r}. {remedy} "
        "raw_tags=True reads any tag as evaluate does."
    )


def _first_of(odd: set[str], predictions: Sentences, references: Sentences) -> tuple[str, str]:
    """The place of the first of these tags, and that tag."""
    return next(
        (f"{argument}[{row}][{column}]", tag)
        for argument, side in (("references", references), ("predictions", predictions))
        for row, tags in enumerate(side)
        for column, tag in enumerate(tags)
        if tag in odd
    )


def _count_strictly(predictions: Sentences, references: Sentences, suffix: bool, name: str | None) -> SpanCounts:
    def parse(tag: str) -> tuple[str, str]:
        marker, kind = (tag[-1], tag[:-1]) if suffix else (tag[0], tag[1:])
        return marker, kind.strip("-") or "_"

    found, wanted = (set().union(*side) for side in (predictions, references))
    # Short gold spans look the same in BMES as in IOBES.
    name = name or _detect({parse(tag)[0] for tag in wanted} | ({parse(tag)[0] for tag in found} & {"M"}))
    scheme = _SCHEMES[name]
    if odd := {tag for tag in found | wanted if parse(tag)[0] not in scheme.markers}:
        place, tag = _first_of(odd, predictions, references)
        raise UserError(f"{place}: expected a tag of the scheme {name}, but got {tag!r}.")
    return count_spans(predictions, references, parse, functools.partial(_strict_spans, scheme))


def _detect(markers: set[str]) -> str:
    signs = (("IOB2", "B", ""), ("IOE2", "E", ""), ("IOBES", "BE", "S"), ("BILOU", "BL", "U"), ("BMES", "M", ""))
    for name, needed, alone in signs:
        if set(needed) <= markers <= set(_SCHEMES[name].markers) or markers == {alone}:
            return name
    raise UserError(f"the references' markers ({', '.join(sorted(markers))}) do not show their scheme. Set scheme.")


def _strict_spans(scheme: _Scheme, marker: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    previous_marker, previous_kind = np.append(ord("O"), marker[:-1]), np.append(-1, kind[:-1])
    types = {"": True, "=": previous_kind == kind, "!": previous_kind != kind}

    def holds(rules: str) -> np.ndarray:
        return np.logical_or.reduce(
            [
                (rule[0] == "*" or previous_marker == ord(rule[0]))
                & (rule[1] == "*" or marker == ord(rule[1]))
                & types[rule[2:]]
                for rule in rules.split()
            ]
        )

    # A span is a run of continuing tags, from the first that may open one, if the run closes properly.
    run_starts = np.flatnonzero(~holds(scheme.continues))
    opening = np.where(holds(scheme.opens), np.arange(len(marker)), len(marker))
    starts, ends = np.minimum.reduceat(opening, run_starts)[:-1], run_starts[1:]
    is_span = (starts < ends) & holds(scheme.closes)[ends]
    kind_by_end, start_by_end = np.full(len(marker), -1), np.zeros(len(marker), np.int64)
    kind_by_end[ends[is_span]], start_by_end[ends[is_span]] = kind[starts[is_span]], starts[is_span]
    return kind_by_end, start_by_end
