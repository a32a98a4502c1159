"""Parquet files, a column at a time. docs/figures.md states the limits."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.errors import UserError, outage_behind
from xflax.formats.text import MAX_FILE_BYTES, check_kind, suffix_of

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
MAX_ROWS = 10_000_000
# A long run of equal values packs to nothing, but each needs its place in a list.
_BYTES_A_VALUE = 8
_BATCH_ROWS, _BATCH_BYTES = 8192, 256 << 20
_MARK = b"PAR1"
# Hugging Face's number for an example that has no class.
_NO_CLASS = -1


def is_parquet(path: Path) -> bool:
    return suffix_of(path) in PARQUET_SUFFIXES


class ParquetRows(Sequence[tuple[str, Sequence[Any]]]):
    """Each row's place and cells. A column is unpacked when one of its cells is first asked for.

    Classes are given by name, or as None where there is none. Cells of bytes, such as sound or images, are b"".
    """

    def __init__(self, path: Path, is_wanted: Callable[[str], bool]) -> None:
        """The columns whose names are wanted are held to the limits at once."""
        self.path = path
        with self._opened() as file:
            footer, schema = file.metadata, file.schema_arrow
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        self._count = max(footer.num_rows, sum(group.num_rows for group in groups))
        if self._count > MAX_ROWS:
            raise UserError(f"{path}: has {self._count:,} rows, and the limit for one file is {MAX_ROWS:,}.")
        self.names: list[str] = schema.names
        features = _features(path, schema.metadata or {})
        self._features = [features.get(name) for name in self.names]
        # The columns whose classes the file names.
        self.named = frozenset(index for index, feature in enumerate(self._features) if _has_classes(feature))
        self._columns: dict[int, Sequence[Any]] = {}
        # By column: the size of each of its chunks, as the footer gives it. Columns of bytes have no entry.
        self._chunks: dict[int, list[int]] = {}
        first = 0
        for index, kind in enumerate(schema.types):
            leaves = list(_leaves(kind))
            chunks = (group.column(first + leaf) for group in groups for leaf in range(len(leaves)))
            if not any("binary" in str(leaf) for leaf in leaves):
                self._chunks[index] = [max(c.total_uncompressed_size, _BYTES_A_VALUE * c.num_values) for c in chunks]
            first += len(leaves)
        # By column: its size when unpacked, once that has been measured.
        self._sizes: dict[int, int] = {}
        self._wanted = [index for index in self._chunks if is_wanted(self.names[index])]
        self._check_size(sum(sum(self._chunks[index]) for index in self._wanted))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        found = range(self._count)[index]
        return list(map(self._row, found)) if isinstance(found, range) else self._row(found)

    def __iter__(self) -> Iterator[tuple[str, Sequence[Any]]]:
        return map(self._row, range(self._count))

    def cell(self, row: int, column: int) -> Any:
        column = range(len(self.names))[column]
        if column not in self._columns:
            self._columns[column] = self._unpack(column) if column in self._chunks else [b""] * self._count
        return self._columns[column][row]

    def _row(self, index: int) -> tuple[str, Sequence[Any]]:
        return f"row {index + 1}", _Cells(self, index)

    def _measure(self, column: int) -> None:
        """The footer counts a text once, however many rows repeat it."""
        name, sizes, size = self.names[column], self._chunks[column], 0
        self._check_size(sum(sizes))
        at_once = min(max(_BATCH_BYTES // max([1, *sizes]), 16), _BATCH_ROWS)
        with self._opened() as file:
            for batch in file.iter_batches(at_once, columns=[name], use_threads=False):
                self._check_size(size := size + _full_size(batch.column(name)))
        self._sizes[column] = size

    def _unpack(self, column: int) -> list[Any]:
        # Before anything is kept, so that a file past the limit costs little.
        for index in (*self._wanted, column):
            if index not in self._sizes:
                self._measure(index)
        name = self.names[column]
        with self._opened() as file:
            values = []
            for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                values += batch.column(name).to_pylist()
            is_map = str(file.schema_arrow.types[column]).startswith("map<")
        if len(values) != self._count:
            raise UserError(f"{self.path}: is damaged: {name!r} has {len(values):,} of its {self._count:,} rows.")
        if is_map:
            return [value and dict(value) for value in values]
        for row in range(self._count) if column in self.named else ():
            try:
                values[row] = _with_names(values[row], self._features[column])
            except LookupError as error:
                raise UserError(f"{self.path}, row {row + 1}: {name!r} {error}") from None
        return values

    def _check_size(self, more: int) -> None:
        if sum(self._sizes.values()) + more > MAX_FILE_BYTES:
            limit = f"{MAX_FILE_BYTES >> 30} GiB, the limit for one file"
            raise UserError(f"{self.path}: the columns that are read unpack to over {limit}.")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow.parquet

        try:
            with self.path.open("rb") as file:
                if not (start := file.read(64)).startswith(_MARK):
                    check_kind(self.path, start)
                    cause = "is packed with gzip. Unpack it." if start[:2] == b"\x1f\x8b" else "is not a Parquet file."
                    raise UserError(f"{self.path}: {cause if start else 'is empty.'}")
                yield pyarrow.parquet.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        except UserError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            if outage := outage_behind(error):
                raise outage from None
            if isinstance(error, OSError) and error.strerror:
                raise UserError(f"{self.path}: cannot be read: {error.strerror}.") from None
            cause = str(error).partition("\n")[0].rstrip(". ")
            raise UserError(f"{self.path}: cannot be read as Parquet, and may be cut or damaged: {cause}.") from None


@dataclass(frozen=True, slots=True)
class _Cells(Sequence[Any]):
    rows: ParquetRows
    row: int

    def __len__(self) -> int:
        return len(self.rows.names)

    def __getitem__(self, column: Any) -> Any:
        return self.rows.cell(self.row, column)


def _leaves(kind: Any) -> Iterator[Any]:
    """The types that Parquet stores in chunks of their own."""
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield kind
    for index in range(kind.num_fields):
        yield from _leaves(kind.field(index).type)


def _full_size(array: Any) -> int:
    """A data frame's categories stay packed in Arrow too."""
    if "dictionary<" not in str(array.type):
        return array.nbytes
    if hasattr(array, "dictionary_decode"):
        return array.dictionary_decode().nbytes
    return _full_size(array.values) if hasattr(array, "values") else sum(map(_full_size, array.flatten()))


def _features(path: Path, metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """What Hugging Face's `datasets` says of each column."""
    try:
        return dict(json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features") or {})
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path}: its Hugging Face metadata, which names its classes, is damaged.") from None


def _class_names(feature: Any) -> list[Any] | None:
    names = feature.get("names") if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" else None
    return names if isinstance(names, list) else None


def _has_classes(feature: Any) -> bool:
    parts = feature.values() if isinstance(feature, dict) else feature if isinstance(feature, list) else ()
    return bool(_class_names(feature)) or any(map(_has_classes, parts))


def _with_names(value: Any, feature: Any) -> Any:
    """Follows the value's own shape, since a `Sequence` of fields is stored as fields of lists."""
    if isinstance(feature, list) and feature:
        return _with_names(value, feature[0])
    if not isinstance(feature, dict):
        return value
    if feature.get("_type") in ("Sequence", "List", "LargeList"):
        return _with_names(value, feature.get("feature"))
    if isinstance(value, list):
        return [_with_names(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _with_names(item, feature.get(key)) for key, item in value.items()}
    if type(value) is not int or not (names := _class_names(feature)):
        return value
    if not _NO_CLASS <= value < len(names):
        raise LookupError(f"holds class {value}, but the file names only the classes 0 to {len(names) - 1}.")
    return None if value == _NO_CLASS else names[value]
