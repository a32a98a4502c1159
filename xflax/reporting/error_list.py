"""A task's worst errors as HTML."""

from collections.abc import Mapping
from typing import Any

from xflax.reporting.markup import direction, escape, folded, note
from xflax.reporting.tables import sources_first
from xflax.tasks.families import FAMILIES

_CAPTIONS = {"second": "second text", "english": "English"}
_UNQUOTED = (
    "The texts are left out, so that this page can be shared. To see them, repeat the run's command with "
    "--set Run.quote_examples=True; nothing is trained or predicted again."
)


def errors_html(details: Mapping[str, Any], source: str | None) -> str:
    """A fold for each language. The first that has errors is open."""
    errors, folds, is_first = details["errors"], [], True
    is_code = details["family"] in FAMILIES and FAMILIES[details["family"]].predicts_code
    for code in sources_first(errors, source):
        count, worst = errors[code]["count"], errors[code]["worst"]
        if not worst:
            folds.append(note(f"{code}: no errors."))
            continue
        body = "\n".join(_error(error, code, is_code=is_code) for error in worst)
        summary = f"{code}: {count:,} wrong; showing {len(worst)}, {errors[code]['order']}"
        folds.append(folded(summary, body, is_open=is_first))
        is_first = False
    if any("input" not in error for found in errors.values() for error in found["worst"]):
        folds.append(note(_UNQUOTED))
    return "\n".join(folds)


def _error(error: Mapping[str, Any], language: str, *, is_code: bool) -> str:
    inputs = error.get("input", {}).items()
    rows = [_row(_CAPTIONS.get(name, name), _text(text, is_code=name == "code")) for name, text in inputs]
    if "words" in error:
        rows.append(_row("word\ngold\npredicted", _tagged(error)))
    elif "gold" in error:
        around = direction(dict(inputs).get("context", ""))
        for side in ("gold", "predicted"):
            text = error[side] if isinstance(error[side], str) else " ".join(error[side])
            rows.append(_row(side, _text(text, around, is_code=is_code), side))
    alike = f" · one of {error['alike']:,} with this confusion" if error.get("alike", 0) > 1 else ""
    caption = f'<p class="note">item <bdi>{escape(error["id"])}</bdi>{alike}</p>'
    # The language chooses between the Chinese and Japanese forms of a character.
    return f'<div class="error">{caption}<dl lang="{escape(language)}">{"".join(rows)}</dl></div>'


def _row(name: str, content: str, kind: str = "input") -> str:
    return f'<dt lang="en">{escape(name)}</dt><dd class="{kind}">{content}</dd>'


def _text(text: str, around: str = "ltr", *, is_code: bool) -> str:
    if not text.strip():
        return '<i lang="en">nothing</i>'
    if is_code:
        return f'<pre dir="ltr">{escape(text)}</pre>'
    return f'<p dir="{direction(text, around)}">{escape(text)}</p>'


def _tagged(error: Mapping[str, Any]) -> str:
    """Each word over its gold tag, and over the predicted one where that differs."""
    words, around = [], direction(" ".join(error["words"]))
    for word, gold, predicted in zip(error["words"], error["gold"], error["predicted"], strict=True):
        lines = f'<bdi dir="{direction(word, around)}">{escape(word)}</bdi><small dir="ltr">{escape(gold)}</small>'
        if predicted != gold:
            lines += f'<small class="predicted" dir="ltr">{escape(predicted)}</small>'
        words.append(f'<span class="word{" wrong" * (predicted != gold)}">{lines}</span>')
    return f'<p dir="{around}">{" ".join(words)}</p>'
