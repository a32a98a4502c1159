"""The one place where bytes become text, lines and JSON. docs/files.md states its rules and limits."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PosixPath
from typing import Any, BinaryIO

import webencodings

from xflax.errors import UserError, error_at
from xflax.progress import log

MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 10_000_000
MAX_NESTING = 100
# Text packs to a tenth or so. A small file may be as repetitive as it likes.
MAX_PACKING_RATIO = 200
_ALWAYS_UNPACKED_BYTES = 64 << 20

_NOT_TEXT = {
    b"PK\x03\x04": "is a zip archive or an Excel workbook. Unpack it, or save it as CSV UTF-8.",
    b"\xd0\xcf\x11\xe0": "is an Excel or Word document. Save it as CSV UTF-8.",
    b"PAR1\x15": "is a Parquet file, which is read only as a table of examples, under the name .parquet.",
    b"\xfd7zXZ\x00": "is packed with xz, and only gzip is read. Unpack it.",
    b"BZh91AY": "is packed with bzip2, and only gzip is read. Unpack it.",
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
}
_FENCE = re.compile(r"\s*```\w*[\r\n]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Pipe(PosixPath):
    """Such as standard input. It gives its bytes only once, so they are kept for whoever opens it next."""

    _content: bytes | None = None

    def open(self, *_: Any, **__: Any) -> Any:
        if self._content is None:
            with super().open("rb") as file:
                self._content = _read_at_most(file, MAX_FILE_BYTES, _too_large(self))
        return io.BytesIO(self._content)


def suffix_of(path: Path) -> str:
    """In lower case, and under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def unpacked_limit(packed_bytes: int, most: int) -> int:
    return min(most, max(_ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed_bytes))


def check_kind(path: Path, content: bytes) -> None:
    """Says what a file is, if it begins as one that is often given in place of data."""
    for start, cause in _NOT_TEXT.items():
        if content.startswith(start):
            raise UserError(f"{path}: {cause}")


def read_text(path: Path, *, encoding: str | None = None) -> str:
    """Gzipped or not. A byte order mark beats `encoding`, which is Data.encoding, or None where that has no say."""
    check_kind(path, content := _read_unpacked(path))
    codec = codecs.lookup(encoding or "utf-8")
    otherwise = ", or set Data.encoding to its encoding, such as 'cp1252', 'cp932' or 'utf-16-le'" if encoding else ""
    try:
        text: str = webencodings.decode(content, webencodings.Encoding(codec.name, codec), errors="strict")[0]
    except UnicodeDecodeError as error:
        name = codec.name if error.encoding == "charmap" else error.encoding
        line = error.object[: error.start].decode(name, "replace").count("\n") + 1
        raise error_at(path, line, f"this is not {name.upper()} text. Save the file as UTF-8{otherwise}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        cause = "holds a NUL byte, as binary, UTF-32 or unmarked UTF-16 files do"
        raise error_at(path, line, f"{cause}. Save it as UTF-8{otherwise}.")
    if _FENCE.match(text) and text[-100:].rstrip().endswith("```"):
        raise error_at(path, 1, "the file stands inside a Markdown code fence. Remove the two ``` lines.")
    return text


def read_lines(path: Path, *, keep_closing_blanks: bool = False, encoding: str | None = None) -> list[str]:
    """Lines without their endings."""
    return split_lines(path, read_text(path, encoding=encoding), keep_closing_blanks=keep_closing_blanks)


def split_lines(path: Path, text: str, *, keep_closing_blanks: bool = False) -> list[str]:
    # Not splitlines(): real sentences hold U+001C and U+2028. Old Mac files may have a line feed inside a cell.
    is_old_mac = text.count("\r") - text.count("\r\n") > text.count("\n") and "\r\r\n" not in text
    lines = [line.rstrip("\r") for line in text.split("\r" if is_old_mac else "\n")]
    if max(map(len, lines)) > MAX_LINE_CHARACTERS:
        number = next(number for number, line in enumerate(lines, 1) if len(line) > MAX_LINE_CHARACTERS)
        raise error_at(path, number, f"is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
    if not lines[-1]:
        lines.pop()
    while lines and not lines[-1].strip() and not keep_closing_blanks:
        lines.pop()
    return lines


def read_json(path: Path, *, encoding: str | None = None) -> Any:
    return parse_json(path, read_text(path, encoding=encoding))


def read_json_lines(path: Path) -> list[tuple[int, Any]]:
    """(line number, value) of each line that is not blank."""
    return _json_lines(path, read_text(path))


def stream_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """As `read_json_lines`, for a file of UTF-8 that is too large to hold at once."""
    try:
        with path.open("rb") as raw, gzip.open(raw) if path.name.endswith(".gz") else raw as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), b""), 1):
                if line.strip():
                    check_kind(path, line)
                    yield number, parse_json(path, line.decode("utf-8-sig"), number)
    except UnicodeDecodeError:
        raise error_at(path, number, "this is not UTF-8 text. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def read_records(path: Path) -> list[tuple[str, Any]]:
    """The entries of a JSON list or of JSON Lines, whatever the file's name, each with its place: "line 3"."""
    return parse_records(path, read_text(path))


def parse_records(path: Path, text: str) -> list[tuple[str, Any]]:
    if _is_json_lines(text):
        return [(f"line {number}", value) for number, value in _json_lines(path, text)]
    value = parse_json(path, text)
    return [(f"entry {number}", entry) for number, entry in enumerate(value if isinstance(value, list) else [value], 1)]


def parse_json(path: object, text: str, first_line: int = 1) -> Any:
    too_deep = f"the JSON is nested too deeply: the limit is {MAX_NESTING} levels."
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at column {error.colno}: {error.msg}."
        raise error_at(path, first_line + error.lineno - 1, cause) from None
    except RecursionError:
        raise error_at(path, first_line, too_deep) from None
    except ValueError:
        raise error_at(path, first_line, "the JSON holds a number of thousands of digits.") from None
    if text.count("[") + text.count("{") > MAX_NESTING and _is_too_deep(value):
        raise error_at(path, first_line, too_deep)
    if _SURROGATE_ESCAPE.search(text):
        # A text cut in the middle of an emoji can be neither tokenized nor written.
        mended, halves = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        if halves:
            log.warning(f"{path}, from line {first_line}: {halves} halves of surrogate pairs are read as U+FFFD.")
            return json.loads(mended)
    return value


def join_lines(lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    # Real words begin with U+FEFF, and the first one in a file is read as a byte order mark.
    return "\ufeff" + text if text.startswith("\ufeff") else text


def _too_large(path: Path) -> str:
    return f"{path}: is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for one file."


def _read_unpacked(path: Path) -> bytes:
    try:
        if isinstance(path, Path) and path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(_too_large(path))
        with path.open("rb") as file:
            content = _read_at_most(file, MAX_FILE_BYTES, _too_large(path))
        if not content.startswith(b"\x1f\x8b"):
            return content
        limit = unpacked_limit(len(content), MAX_FILE_BYTES)
        refusal = f"{path}: unpacks to over {limit >> 20:,} MiB, the limit for a gzip file of its size. Unpack it."
        return _read_at_most(gzip.GzipFile(fileobj=io.BytesIO(content)), limit, refusal)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _read_at_most(file: BinaryIO | gzip.GzipFile, limit: int, refusal: str) -> bytes:
    content = io.BytesIO()
    while block := file.read(1 << 22):
        content.write(block)
        if content.tell() > limit:
            raise UserError(refusal)
    return content.getvalue()


def _is_json_lines(text: str) -> bool:
    """Whether the first line is a whole value and more follows."""
    first, *rest = re.split(r"[\r\n]", text.strip(), maxsplit=1)
    if not rest:
        return not first
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return False
    return True


def _json_lines(path: Path, text: str) -> list[tuple[int, Any]]:
    # Files that were joined keep the mark of each.
    lines = ((number, line.lstrip("\ufeff")) for number, line in enumerate(split_lines(path, text), 1))
    return [(number, parse_json(path, line, number)) for number, line in lines if line.strip()]


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        items = (item for holder in level for item in (holder.values() if isinstance(holder, dict) else holder))
        level = [item for item in items if isinstance(item, dict | list)]
    return bool(level)
