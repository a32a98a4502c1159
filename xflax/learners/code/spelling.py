"""Gets code through tokenizers that were made for prose, which lose its line breaks, spacing or case."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

_STRING = r"""'''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*\""""
_LINE_START = re.compile(r"[ \t]*\r?\n([ \t]*)")
_MARKED_LINE = re.compile(rf"{_STRING}|(?:(?P<comment>#.*?) | )?\\n ?(?P<indent>(?:\\t ?)*)", re.DOTALL)
_SPACED_MARK = re.compile(r" \\n ((?:\\t )*)")
_LITERAL_OR_WORD = re.compile(rf"{_STRING}|\w+", re.DOTALL)
_LOST_SPACES = re.compile(r"(?<![^\W_]) +| +(?![^\W_])")
_ALWAYS_ALONE = ("def", "del", "for", "import", "lambda", "return")


def mark_lines(code: str) -> str:
    r"""On one line: `\n` for a line break, as in MCoNaLa, then `\t` for each level of indentation."""
    indents = sorted({0, *(len(indent.expandtabs(4)) for indent in _LINE_START.findall(code))})
    return _LINE_START.sub(lambda line: r" \n " + r"\t " * indents.index(len(line[1].expandtabs(4))), code)


def restore_lines(text: str) -> str:
    """Outside one-line strings, where Python has no other use for the marks."""

    def restored(match: re.Match[str]) -> str:
        if match["indent"] is not None:
            return (match["comment"] or "") + "\n" + "    " * match["indent"].count("t")
        is_long = match[0][:3] in ("'''", '"""')
        return _SPACED_MARK.sub(lambda mark: "\n" + "    " * mark[1].count("t"), match[0]) if is_long else match[0]

    return _MARKED_LINE.sub(restored, text)


def join_words(words: Sequence[str], intent: str) -> str:
    """Code from words that were split at every punctuation mark, so that spaces remain only between names."""
    text, quote, opened, is_escaped = "", "", 0, False
    for number, word in enumerate(words):
        before = words[number - 1] if number else ""
        if quote:
            is_apart = before[-1].isalnum() and word[0].isalnum()
        else:
            is_apart = (before[-1:].isalnum() and word[0].isalnum()) or _parts_underscore(words, number)
        text += " " * is_apart + word
        if word == quote and not is_escaped:
            text, quote = text[:opened] + _as_in(intent, text[opened:-1]) + quote, ""
        elif not quote and word in ("'", '"'):
            quote, opened = word, len(text)
        is_escaped = word == "\\" and not is_escaped
    return text


def usual_spellings(snippets: Iterable[str]) -> dict[str, str]:
    """Each name's and string's commonest spelling, by what lower-case word pieces make of it, where those differ."""
    counts = Counter(text for code in snippets for text in _LITERAL_OR_WORD.findall(code))
    usual = {_LOST_SPACES.sub("", text.lower()): text for text, _ in reversed(counts.most_common())}
    return {plain: text for plain, text in sorted(usual.items()) if text != plain}


def restore_case(code: str, spellings: Mapping[str, str]) -> str:
    return _LITERAL_OR_WORD.sub(lambda match: spellings.get(match[0], match[0]), code)


def _parts_underscore(words: Sequence[str], number: int) -> bool:
    """Whether a space comes before this word. A keyword beside _ is mostly part of a name, as in is_file."""
    earlier, before, word, after = (words[at] if 0 <= at < len(words) else "" for at in range(number - 2, number + 2))
    if word == "in":
        return before == "_" and earlier in ("for", ",")
    is_keyword = keyword.iskeyword(before) and earlier not in ("_", ".")
    return word == "_" and is_keyword and (before in _ALWAYS_ALONE or after == "_")


def _as_in(intent: str, content: str) -> str:
    """A string of several pieces takes its spacing and case from the intent, if it is there."""
    letters = content.replace(" ", "")
    found = len(letters) > 1 and re.search(" *".join(map(re.escape, letters)), intent, re.IGNORECASE)
    return found[0] if found and not letters.isalnum() else content
