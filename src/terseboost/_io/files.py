"""Reading one or more files of any format as one table of data rows with named columns."""

import contextlib
import glob
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from .arff import ArffFile
from .cells import RawColumn
from .delimited import DelimitedFile
from .diagnostics import (
    EXCEL_SUFFIXES,
    FILE_LOCATION_STRIDE,
    LOCATION_COLUMN,
    PARQUET_SUFFIXES,
    Diagnostics,
)
from .excel import ExcelFile
from .header import deduplicate_names, make_positional_names
from .non_data_rows import NonDataRowFilter
from .options import ReadContext, ReadOptions
from .parquet import ParquetFile
from .values import ValueReader

_COMPRESSED = ".gz", ".bz2", ".zst", ".lz4"
_SVMLIGHT = ".svm", ".svmlight", ".libsvm"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _get_format_suffix(path: Path) -> str:
    """Return the last suffix of `path` that is not a compression suffix, in lower case."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    return next((suffix for suffix in reversed(suffixes) if suffix not in _COMPRESSED), "")


class DataFile(NamedTuple):
    """The paths of existing files, and the options for reading them."""

    paths: Sequence[Path]
    options: ReadOptions

    @property
    def is_svmlight(self) -> bool:
        return len(self.paths) == 1 and _get_format_suffix(self.paths[0]) in _SVMLIGHT

    @property
    def has_parquet(self) -> bool:
        return any(_get_format_suffix(path) in PARQUET_SUFFIXES for path in self.paths)


def _expand_pattern(pattern: Path) -> list[Path]:
    """Return the files of a path, a glob pattern or a directory of Parquet files.

    An existing path is never treated as a pattern.
    """
    if not pattern.exists():
        matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))
        files = list(filter(Path.is_file, matches))
        return files or [path for match in matches for path in _expand_pattern(match)]
    if not pattern.is_dir():
        return [pattern] if pattern.is_file() else []
    if (pattern / "_delta_log").exists():
        raise ValueError(f"{pattern} is a Delta table, which keeps deleted rows. Export it first.")
    return [
        path
        for path in sorted(pattern.rglob("*"))
        if path.suffix.lower() in PARQUET_SUFFIXES and path.is_file()
        if not any(part[0] in "._" and "=" not in part for part in path.relative_to(pattern).parts)
    ]


def open_data(patterns: Path | Sequence[Path], options: ReadOptions) -> DataFile:
    """Expand `patterns` to distinct files, and reject unsupported formats."""
    paths: dict[Path, Path] = {}
    for pattern in [patterns] if isinstance(patterns, Path) else patterns:
        if not (matched_paths := _expand_pattern(pattern)):
            description = "Parquet file in the directory" if pattern.is_dir() else "file"
            raise FileNotFoundError(f"There is no {description} {pattern}.")
        paths |= {path.resolve(): path for path in matched_paths}
    for path in paths.values():
        if (suffix := _get_format_suffix(path)) in (".xls", ".ods", ".zip", ".xz", ".json"):
            raise ValueError(f"Cannot read {suffix} files. Save {path} as CSV, xlsx or Parquet.")
    return DataFile(list(paths.values()), options)


def _parse_partition(path: Path) -> dict[str, str]:
    """Return the Hive partition values in `path`, from directories such as year=2024."""
    pairs = (part.partition("=") for part in path.absolute().parent.parts)
    return {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}


def _locate_decoding_error(path: Path, encoding: str) -> str:
    """Return ", at line N" for the first line that is invalid in `encoding`, or ""."""
    text = io.TextIOWrapper(pa.input_stream(str(path)), encoding, "replace")
    with text, contextlib.suppress(UnicodeError):  # UTF-16 without a BOM fails before any line
        for line_number, line in enumerate(text, 1):
            if "\ufffd" in line:
                return f", at line {line_number}"
    return ""


class FilePart(NamedTuple):
    """A file, by its index in the paths, or a range of a Parquet file's row groups."""

    file_index: int
    row_groups: range | None = None


class _OpenFile(NamedTuple):
    source: DelimitedFile | ExcelFile | ParquetFile | ArffFile
    file_index: int
    names: list[str]
    partition: dict[str, str | None]


class TableReader:
    """Reads files as one table, whose column names are those of the first file.

    As a context manager, it emits the collected warnings and raises the collected errors on exit.
    """

    def __init__(self, data: DataFile, context: ReadContext) -> None:
        self.paths = data.paths
        self._options = data.options
        self._context = context
        self.path = self.paths[0]
        self.diagnostics = Diagnostics(self.paths)
        self.value_reader = ValueReader(data.options, context.notation)
        self._row_filter = NonDataRowFilter(context, self.value_reader, self.diagnostics)
        # A partition key is a column if its value differs among the files, or it is expected.
        first, *others = map(_parse_partition, self.paths)
        differing = {key for key in first if any(other.get(key) != first[key] for other in others)}
        self._partition_names = differing | context.filter_names(list(first))

        self._first_file = self._open(0)
        source = self._first_file.source
        self.names = [*self._first_file.names, *self._first_file.partition]
        self.separator = source.separator
        self.has_header = source.header is not None
        self.is_typed = isinstance(source, ParquetFile | ArffFile)  # has native nulls
        header = source.header or ()
        self.unnamed = {self.names[index] for index, name in enumerate(header) if not name.strip()}
        self.index_names = set(itertools.takewhile(self.unnamed.__contains__, self.names))
        self.binary_names: set[str] = set()
        if isinstance(source, ParquetFile):
            self.index_names = source.index_names
            self.binary_names = source.binary_names

    def __enter__(self) -> "TableReader":
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.diagnostics.warn()
        if error is None:
            self.diagnostics.raise_errors()
        elif isinstance(error, ValueError):
            self.diagnostics.raise_errors(str(error))

    @contextlib.contextmanager
    def _translate_errors(self, file_index: int) -> Iterator[None]:
        """Re-raise any reader error as a ValueError that names the file."""
        path = self.paths[file_index]
        encoding = self._options.encoding
        try:
            yield
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding} text{_locate_decoding_error(path, encoding)}. "
                "Save it as UTF-8, or pass its encoding, as in --encoding cp1252 or "
                "--encoding utf-16."
            ) from None
        except Exception as error:  # exception types vary by library and by file corruption
            raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None

    def _open(self, file_index: int) -> _OpenFile:
        path = self.paths[file_index]
        options = self._options
        context = self._context
        suffix = _get_format_suffix(path)
        diagnostics = self.diagnostics.make_file_view(file_index)
        source: DelimitedFile | ExcelFile | ParquetFile | ArffFile
        with self._translate_errors(file_index):
            if suffix in _SVMLIGHT:
                raise ValueError("an svmlight file is read alone, and on one machine")
            if suffix in PARQUET_SUFFIXES:
                source = ParquetFile(path, context, diagnostics)
            elif suffix in EXCEL_SUFFIXES:
                source = ExcelFile(path, options, context, diagnostics)
            elif suffix == ".arff":
                source = ArffFile(path, options.encoding, diagnostics)
            else:
                source = DelimitedFile(path, options, context, diagnostics)
            if source.header is None:
                names = make_positional_names(source.width, context.model)
            else:
                names = deduplicate_names(source.header, diagnostics)
        partition = {
            name: None if value == _NULL_PARTITION else value
            for name, value in _parse_partition(path).items()
            if name in self._partition_names and name not in names
        }
        return _OpenFile(source, file_index, names, partition)

    def format_column_list(self, names: Sequence[str] | None = None) -> str:
        names = names or self.names
        displayed = names if len(names) <= 14 else [*names[:10], "...", *names[-3:]]
        return f"Its columns are {', '.join(map(repr, displayed))}."

    def find(self, requested: Sequence[str]) -> list[str]:
        """Return the column name for each of `requested`, ignoring case where unambiguous."""
        return self._find(requested, self.names, self.path)

    def get_column(self, rows: pa.Table, name: str) -> RawColumn:
        return RawColumn(rows, self.find([name])[0], self.diagnostics, name)

    def _find(self, requested: Sequence[str], names: Sequence[str], path: Path) -> list[str]:
        exact = set(names)
        folded = Counter(name.casefold() for name in names)
        unique = {name.casefold(): name for name in names if folded[name.casefold()] == 1}
        matched = [
            name if name in exact else unique.get(name.strip().casefold()) for name in requested
        ]
        absent = [repr(name) for name, match in zip(requested, matched, strict=True) if not match]
        if absent:
            listed = ", ".join(absent[:20])
            raise ValueError(f"{path} has no column {listed}. {self.format_column_list(names)}")
        return [name for name in matched if name is not None]

    def _get_file(self, file_index: int) -> _OpenFile:
        return self._open(file_index) if file_index else self._first_file

    def _normalize_batch(
        self, file: _OpenFile, rows: pa.Table, is_first: bool = True, is_last: bool = True
    ) -> pa.Table:
        """Drop non-data rows; return the first file's columns, then the metadata columns."""
        source = file.source
        path = self.paths[file.file_index]
        locations = pc.add(rows[LOCATION_COLUMN], file.file_index * FILE_LOCATION_STRIDE)
        rows = rows.set_column(source.width, LOCATION_COLUMN, locations)
        with self._translate_errors(file.file_index):
            if is_first:
                self.value_reader.detect_decimal_mark(rows, source.separator, self.diagnostics)
        if isinstance(source, DelimitedFile | ExcelFile):
            rows = self._row_filter.filter_rows(rows, source.header, is_first, is_last)
        metadata_names = rows.column_names[source.width :]
        rows = rows.rename_columns([*file.names, *metadata_names])
        for name, value in file.partition.items():
            rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(rows)))
        names = [*file.names, *file.partition]
        file_names = self._find(self.names, names, path)
        if len(names) > len(file_names):
            extra = next(name for name in names if name not in file_names)
            raise ValueError(f"{path} has the column {extra!r}, which the first file lacks.")
        rows = rows.select([*file_names, *metadata_names])
        return rows.rename_columns([*self.names, *metadata_names])

    def iter_file_parts(self) -> Iterator[FilePart]:
        """Yield the parts of the files that can be read independently."""
        for file_index in range(len(self.paths)):
            source = self._get_file(file_index).source
            ranges = source.split_row_groups() if isinstance(source, ParquetFile) else [None]
            yield from (FilePart(file_index, row_groups) for row_groups in ranges)

    def read(self, file_part: FilePart) -> pa.Table:
        file = self._get_file(file_part.file_index)
        with self._translate_errors(file_part.file_index):
            if isinstance(file.source, ParquetFile) and file_part.row_groups is not None:
                rows = file.source.read(file_part.row_groups)
            else:
                rows = file.source.read_all()
        return self._normalize_batch(file, rows)

    def read_all(self) -> pa.Table:
        return self.read_concatenated(map(FilePart, range(len(self.paths))))

    def read_concatenated(self, parts: Iterable[FilePart], max_rows: int | None = None) -> pa.Table:
        """Read and concatenate `parts`, up to `max_rows` rows."""
        tables = []
        n_rows = 0
        for table in filter(len, map(self.read, parts)):
            tables.append(table)
            if max_rows is not None and (n_rows := n_rows + len(table)) >= max_rows:
                break
        if not tables:
            raise ValueError(f"{self.path} has a header but no rows.")
        try:
            return pa.concat_tables(tables, promote_options="permissive")[:max_rows]
        except pa.ArrowException as error:
            raise ValueError(f"A column has different types in the files: {error}") from None

    def _iter_raw_batches(self, file: _OpenFile) -> Iterator[pa.Table]:
        with self._translate_errors(file.file_index):
            yield from file.source.iter_batches()

    def iter_batches(self) -> Iterator[pa.Table]:
        """Yield the rows in batches of a few megabytes."""
        for file in map(self._get_file, range(len(self.paths))):
            pairs = itertools.pairwise(itertools.chain(self._iter_raw_batches(file), [None]))
            for index, (rows, next_rows) in enumerate(pairs):
                rows = self._normalize_batch(file, rows, index == 0, is_last=next_rows is None)
                if len(rows):
                    yield rows
