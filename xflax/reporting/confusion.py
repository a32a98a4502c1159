"""The scores of each label or entity type, and which labels are taken for which."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xflax.metrics.spans import precision_recall_f1
from xflax.reporting.markup import escape, folded, note, shading, table_html
from xflax.reporting.tables import Cell, Number, Table, sources_first
from xflax.tasks.families import FAMILIES
from xflax.tasks.families.base import Pairs

# A larger matrix cannot be read, so it keeps the labels that are wrong most often.
_MOST_IN_MATRIX = 20
# Beyond this many, the commonest labels are listed.
_MOST_IN_TABLE = 150
_SHARES = ("precision", "recall", "f1")
_NONE, _OTHERS = "(none)", "(others)"


def pairs_in(details: Mapping[str, Any]) -> dict[str, Pairs]:
    """By language. A run of an earlier version has none until its command is run again."""
    stored = details.get("label_pairs", {}).items()
    return {code: Counter({(gold, found): count for gold, found, count in rows}) for code, rows in stored}


def label_scores(pairs: Pairs) -> dict[str, dict[str, float]]:
    """For each label, the commonest first: precision, recall and F1 from 0 to 100, and its two counts."""
    gold, predicted = Counter[str | None](), Counter[str | None]()
    for (right, found), count in pairs.items():
        gold[right] += count
        predicted[found] += count
    scores = {}
    for label in sorted(filter(None, {*gold, *predicted}), key=lambda label: (-gold[label], label)):
        shares = precision_recall_f1(pairs[label, label], predicted[label], gold[label])
        scores[label] = {name: 100 * share for name, share in zip(_SHARES, shares, strict=True)}
        scores[label] |= {"gold": gold[label], "predicted": predicted[label]}
    return scores


def labels_html(task: str, details: Mapping[str, Any], source: str | None) -> str:
    by_language = pairs_in(details)
    codes = sources_first(by_language, source)
    has_sets = details["family"] in FAMILIES and FAMILIES[details["family"]].label_may_be_empty

    def matrix(title: str, pairs: Pairs) -> str:
        """Labels that are each a yes or no are never taken for one another."""
        return "" if has_sets else _matrix_html(title, pairs)

    def one(code: str) -> str:
        pairs, title = by_language[code], f"{task} {code}"
        figures = table_html(_label_table(f"{title}: scores by label", pairs)), matrix(f"{title}: confusion", pairs)
        return f'<div class="maps">{"".join(figures)}</div>'

    if len(codes) < 2:
        return "\n".join(map(one, codes))
    targets = sum((by_language[code] for code in codes if code != source), Counter())
    by_label = table_html(_f1_table(task, {code: by_language[code] for code in codes}), heat=True)
    pooled = matrix(f"{task}: confusion in all target languages", targets)
    return "\n".join([f'<div class="maps">{by_label}{pooled}</div>', *(folded(code, one(code)) for code in codes)])


def _f1_table(task: str, by_language: Mapping[str, Pairs]) -> Table:
    labels = list(label_scores(sum(by_language.values(), Counter())))
    shown, rows = labels[:_MOST_IN_MATRIX], []
    for code, pairs in by_language.items():
        scores = label_scores(pairs)
        cells: list[Cell] = [Number(scores[one]["f1"]) if scores.get(one, {}).get("gold") else "" for one in shown]
        rows.append([code, *cells])
    return Table(f"{task}: F1 by label", ["language", *shown], rows, _left_out(len(shown), len(labels)))


def _label_table(title: str, pairs: Pairs) -> Table:
    scores = label_scores(pairs)
    rows: list[list[Cell]] = [
        [label, *(Number(own[name]) for name in _SHARES), f"{own['gold']:,}", f"{own['predicted']:,}"]
        for label, own in list(scores.items())[:_MOST_IN_TABLE]
    ]
    header = ["label", *_SHARES, "gold", "predicted"]
    return Table(title, header, rows, _left_out(len(rows), len(scores)))


def _left_out(shown: int, total: int) -> list[str]:
    return [f"The commonest {shown} of {total:,} labels. details/ has the counts of all."] * (shown < total)


def _matrix_html(title: str, pairs: Pairs) -> str:
    has_none = any(None in pair for pair in pairs)
    labels = sorted(_most_confused(pairs))
    places: dict[str | None, int] = {label: place for place, label in enumerate(labels)}
    names = [*labels, *[_OTHERS] * (len(labels) < len(label_scores(pairs))), *[_NONE] * has_none]
    places[None] = len(names) - 1
    counts = [[0] * len(names) for _ in names]
    for pair, count in pairs.items():
        row, column = (places.get(label, len(labels)) for label in pair)
        counts[row][column] += count
    head = "".join(f'<th scope="col"><span>{escape(name)}</span></th>' for name in names)
    body = "\n".join(_row_html(name, row) for name, row in zip(names, counts, strict=True) if any(row))
    explanation = "Rows are gold labels, and columns predicted ones. The shade is the share of the row."
    explanation += f" {_NONE} means that the other side has no span on just those words." * has_none
    return (
        f'<figure><figcaption><b>{escape(title)}</b></figcaption><div class="scroll"><table class="heat matrix">'
        f"<thead><tr><th></th>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>{note(explanation)}</figure>"
    )


def _most_confused(pairs: Pairs) -> Iterable[str]:
    errors = Counter(dict.fromkeys(label_scores(pairs), 0))
    for pair, count in pairs.items():
        errors.update({label: count for label in pair if label and pair[0] != pair[1]})
    return (label for label, _ in errors.most_common(_MOST_IN_MATRIX))


def _row_html(name: str, counts: Sequence[int]) -> str:
    total = sum(counts)
    cells = (f'<td style="{shading(count / total)}">{count:,}</td>' if count else "<td></td>" for count in counts)
    return f'<tr><td class="label">{escape(name)}</td>{"".join(cells)}</tr>'
