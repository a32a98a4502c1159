"""Gets code through tokenizers that were made for prose, which lose its line breaks, spacing or case."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

_STRING = r"""'''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*\""""
_LINE_START = re.compile(r"[ \t]*\r?\n([ \t]*)")
_MARKED_LINE = re.compile(rf"{_STRING}| ?\\n ?(?P<indent>(?:\\t ?)*)", re.DOTALL)
_LITERAL_OR_WORD = re.compile(rf"({_STRING})|\w+", re.DOTALL)


def mark_lines(code: str) -> str:
    r"""On one line: `\n` for a line break, as in MCoNaLa, then `\t` for each level of indentation."""
    indents = sorted({0, *(len(indent.expandtabs(4)) for indent in _LINE_START.findall(code))})
    return _LINE_START.sub(lambda line: r" \n " + r"\t " * indents.index(len(line[1].expandtabs(4))), code)


def restore_lines(text: str) -> str:
    """Outside strings, where Python has no other use for the marks."""

    def restored(match: re.Match[str]) -> str:
        return match[0] if match["indent"] is None else "\n" + "    " * match["indent"].count("t")

    return _MARKED_LINE.sub(restored, text)


def join_words(words: Sequence[str], intent: str) -> str:
    """Code from words that were split at every punctuation mark, so that spaces remain only between names."""
    text, quote, opened, is_escaped = "", "", 0, False
    for number, word in enumerate(words):
        before = words[number - 1] if number else ""
        if quote:
            is_apart = before[-1].isalnum() and word[0].isalnum()
        else:
            # A keyword beside an underscore is more often part of a name, as in is_file, than not, as in `for _ in`.
            is_alone = (before, word) in (("for", "_"), ("lambda", "_")) or (word == "in" and text[-2:] in (" _", ",_"))
            is_apart = is_alone or (before[-1:].isalnum() and word[0].isalnum())
            is_apart |= keyword.iskeyword(before) and word == "_" and words[number + 1 : number + 2] == ["_"]
        text += " " * is_apart + word
        if word == quote and not is_escaped:
            text, quote = text[:opened] + _as_in(intent, text[opened:-1]) + quote, ""
        elif not quote and word in ("'", '"'):
            quote, opened = word, len(text)
        is_escaped = word == "\\" and not is_escaped
    return text


def usual_spellings(snippets: Iterable[str]) -> dict[str, str]:
    """By lower-cased name, its commonest spelling outside strings, if that has capitals."""
    counts = Counter(match[0] for code in snippets for match in _LITERAL_OR_WORD.finditer(code) if not match[1])
    usual = {word.lower(): word for word, _ in reversed(counts.most_common())}
    return {lower: word for lower, word in sorted(usual.items()) if word != lower}


def restore_case(code: str, spellings: Mapping[str, str]) -> str:
    return _LITERAL_OR_WORD.sub(lambda match: match[1] or spellings.get(match[0], match[0]), code)


def _as_in(intent: str, content: str) -> str:
    """A string of several pieces takes its spacing and case from the intent, if it is there."""
    letters = content.replace(" ", "")
    found = len(letters) > 1 and re.search(" *".join(map(re.escape, letters)), intent, re.IGNORECASE)
    return found[0] if found and not letters.isalnum() else content
