"""`scan`, which presents files as input for the estimators."""

import dataclasses
import functools
import glob
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..io import column_selection
from ..io.categories import ColumnCategories, decode_rows
from ..io.npy import NpyHeader, is_npy, read_npy_header
from ..io.options import ReadOptions
from ..io.paths import sort_naturally
from ..io.temporary import Spool
from .chunked import ChunkDescriptor, ChunkDescriptors, FileFingerprint, map_file_rows, split_row_range
from .encoding import EncodedData
from .validation import ensure_float_array, get_compute_dtype

# These import Arrow, which .npy files do not need.
lazy from ..io.base import TableReader
lazy from ..io.factory import open_table
lazy from ..io.parquet_directory import ParquetDirectoryReader, list_parquet_parts
lazy from ..io.strings import EncodingReader, find_exclusions_allowing_strings, warn_about_near_duplicates
lazy from ..io.vectors import get_column_name

FilePath = str | os.PathLike[str]


def _read_columns(read: Callable[[], np.ndarray], columns: Sequence[int]) -> np.ndarray:
    return read().take(columns, axis=1)


def _read_fortran_rows(path: str, header: NpyHeader, start: int, stop: int) -> np.ndarray:
    return np.asarray(header.open_memmap(path))[start:stop]


def _find_feature_columns(reader: TableReader, features: Collection[str]) -> set[str]:
    """Return the columns that hold `features`. All elements of a vector map to one column."""
    return {name if name in reader.column_names else get_column_name(name) for name in features}


class _EncodingCache(NamedTuple):
    """The last result of `Scan._encode_strings`."""

    key: tuple[list[str], bool, list[FileFingerprint]]  # the columns, `all_categorical`, and the state of the files
    string_columns: set[str]
    data: EncodedData


class Scan:
    """Files that estimators read in chunks. Iterating yields the chunks as arrays.

    The arrays are numeric, unless `columns` names a string column. They then have dtype object.

    Attributes
    ----------
    paths : list of str
        The files, in the order in which they are read.
    """

    def __init__(
        self,
        paths: list[str],
        columns: Sequence[str | int] | None,
        chunk_rows: int | None,
        options: ReadOptions,
        directory: str | None = None,  # set if `paths` are the files of one Parquet directory
        reader: EncodingReader | None = None,  # encodes string columns; without it, all columns must be numeric
        dropped_columns: tuple[str, ...] = (),  # never read, even if they are among `columns`
    ) -> None:
        self.paths = paths
        self._requested_columns = columns
        self._chunk_rows = chunk_rows
        self._options = options
        self._directory = directory
        self._encoding_reader = reader
        self._dropped_columns = dropped_columns
        self._views: dict[object, Scan] = {}
        self._fingerprints: list[FileFingerprint] = []
        self._descriptors: list[ChunkDescriptor] = []
        self._cached_reader: tuple[FileFingerprint, TableReader] | None = None
        self._reported_exclusions: set[tuple[str, str]] = set()
        self._reported_notes: set[str] = set()
        self._units: dict[int, tuple[str, str]] = {}  # by column index: the unit, and the first file that states it
        self._encoding_cache: _EncodingCache | None = None

    def __repr__(self) -> str:
        others = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"scan({self.paths[0]!r}{others})"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        arguments = self.paths, self._requested_columns, self._chunk_rows, self._options, self._directory
        return Scan, (*arguments, None, self._dropped_columns)

    @functools.cached_property
    def _dataset(self) -> ParquetDirectoryReader:
        return ParquetDirectoryReader(str(self._directory), self.paths, self._options)

    def _open_reader(self, path: str) -> TableReader:
        if self._directory:
            return self._dataset.open_part(path)
        fingerprint = FileFingerprint.read_from_path(path)
        if self._cached_reader is None or self._cached_reader[0] != fingerprint:
            self._cached_reader = fingerprint, open_table(path, self._options)
        return self._cached_reader[1]

    def _open_first_reader(self) -> TableReader:
        return self._dataset if self._directory else self._open_reader(self.paths[0])

    def _find_later_columns(self, empty_names: set[str], are_numeric: bool) -> set[str]:
        """Return those of `empty_names`, which have no value in the first file, that a later file makes usable."""
        usable_names = set()
        for path in () if self._directory else self.paths[1:]:
            if not empty_names:
                break
            reader = self._open_reader(path)
            exclusions = reader.excluded_columns if are_numeric else find_exclusions_allowing_strings(reader)
            usable_names |= empty_names.intersection(reader.column_names).difference(exclusions)
            empty_names = {name for name in empty_names if exclusions.get(name) == column_selection.EMPTY}
        return usable_names

    def _select_default_columns(
        self, excluded_columns: dict[str, str], required_columns: Collection[str] = ()
    ) -> list[str]:
        """Return the first file's columns, minus the `excluded_columns` that are not in `required_columns`.

        Warn once about each excluded column that may have been intended as a feature.
        """
        reader = self._open_first_reader()
        empty_names = {name for name, reason in excluded_columns.items() if reason == column_selection.EMPTY}
        selected_names = {
            *column_selection.select_features(reader.column_names, excluded_columns),
            *self._find_later_columns(empty_names - reader.string_columns, are_numeric=True),
            *self._find_later_columns(empty_names & reader.string_columns, are_numeric=False),
            *required_columns,
        }.difference(self._dropped_columns)
        if selected_names.isdisjoint(reader.column_names):
            raise reader.make_no_numeric_columns_error()
        for name, reason in excluded_columns.items():
            if (
                name not in selected_names.union(self._dropped_columns)
                and reason in column_selection.WARNING_REASONS
                and (name, reason) not in self._reported_exclusions
            ):
                self._reported_exclusions.add((name, reason))
                reader.warn_about_exclusion(name, reason)
        return [name for name in reader.column_names if name in selected_names]

    def _ensure_columns(self, fitted_features: Sequence[str]) -> Scan:
        """Return this scan or, if it would exclude one of `fitted_features`, a scan of exactly those columns."""
        if self._requested_columns is not None or is_npy(self.paths[0]):
            return self
        reader = self._open_first_reader()
        if reader.excluded_columns.keys().isdisjoint(fitted_features) or not set(fitted_features) <= set(
            reader.column_names
        ):
            return self
        return self._select_columns(list(fitted_features))

    def _select_columns(self, names: list[str], reader: EncodingReader | None = None) -> Scan:
        """Return a scan of the columns `names` of the same files."""
        selection = Scan(self.paths, names, self._chunk_rows, self._options, self._directory, reader)
        selection._cached_reader, selection._reported_notes = self._cached_reader, self._reported_notes
        return selection

    def _get_view(self, columns: tuple[str | int, ...] | None, dropped_columns: tuple[str, ...]) -> Scan:
        """Return a scan of other columns of the same files. It is cached, so that they are decoded only once."""
        if (columns, dropped_columns) not in self._views:
            view = Scan(self.paths, columns, self._chunk_rows, self._options, self._directory, None, dropped_columns)
            view._cached_reader, view._reported_notes = self._cached_reader, self._reported_notes
            self._views[columns, dropped_columns] = view
        return self._views[columns, dropped_columns]

    def _drop_columns(self, names: Collection[str]) -> Scan:
        """Return a scan without the columns `names`."""
        if set(names) <= set(self._dropped_columns):
            return self
        requested = None if self._requested_columns is None else tuple(self._requested_columns)
        return self._get_view(requested, tuple(sorted({*self._dropped_columns, *names})))

    def _get_file_columns(self) -> list[str]:
        """Return the names of all columns of the first file, whether or not they are read; none for .npy."""
        return [] if is_npy(self.paths[0]) else self._first_names

    @functools.cached_property
    def _selected_columns(self) -> list[str]:
        """The columns to read, as named in the first file."""
        reader = self._open_first_reader()
        if self._requested_columns is None:
            return self._select_default_columns(reader.excluded_columns)
        return [name for name in reader.resolve_columns(self._requested_columns) if name not in self._dropped_columns]

    @functools.cached_property
    def columns(self) -> list[str]:
        """The names of the columns that are read, with name[0], name[1], ... for a vector; none for .npy."""
        return [] if is_npy(self.paths[0]) else self._open_first_reader().get_feature_names(self._selected_columns)

    @property
    def ignored_text(self) -> list[str]:
        """The text columns that are excluded by default; empty if `columns` was specified."""
        return (
            sorted(self._open_first_reader().string_columns) if self.columns and self._requested_columns is None else []
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns. Any file but .npy is decoded to count them."""
        descriptors = self._get_descriptors_and_categories()[0]
        return sum(descriptor.shape[0] for descriptor in descriptors), descriptors[0].shape[1]

    def _get_descriptors_and_categories(self) -> tuple[list[ChunkDescriptor], ColumnCategories | None]:
        """Return the chunk descriptors, and each column's categories if `columns` names a string column, else None."""
        if (
            self._requested_columns is None
            or not self.columns
            or self._open_first_reader().string_columns.isdisjoint(self._selected_columns)
        ):
            return self.get_chunk_descriptors(), None
        encoded = self._encode_strings()
        return encoded.values, encoded.categories

    def _encode_strings(
        self,
        *,
        fitted_features: Collection[str] = (),
        required_columns: Collection[str] = (),
        string_columns: Collection[str] = (),
        declared_columns: Collection[str] = (),
        excluded_columns: Collection[str] = (),
        all_categorical: bool = False,
    ) -> EncodedData:
        """Return the chunks with their string columns ordinal-encoded. The result is cached until the files change.

        The columns are the first of these that applies: those requested in `scan`; `fitted_features`; all usable
        columns plus `required_columns`. `excluded_columns` are then dropped. See `EncodingReader` for the other
        arguments.
        """
        first_reader = self._open_first_reader()
        fitted_columns = _find_feature_columns(first_reader, fitted_features)
        exclusions = {}
        if self._requested_columns is not None:
            names = self._selected_columns
        elif fitted_columns and fitted_columns <= set(first_reader.column_names):
            names = [name for name in first_reader.column_names if name in fitted_columns]
        else:
            exclusions = find_exclusions_allowing_strings(first_reader)
            names = self._select_default_columns(exclusions, _find_feature_columns(first_reader, required_columns))
        exclusions = {
            name: reason for name, reason in exclusions.items() if name not in (*names, *self._dropped_columns)
        }
        names = [name for name in names if name not in excluded_columns]
        key = names, all_categorical, self._read_fingerprints()
        cache = self._encoding_cache
        if cache and cache.key == key and cache.string_columns.issuperset(string_columns):
            return dataclasses.replace(cache.data, excluded_columns=exclusions)
        reader = EncodingReader(first_reader, names, string_columns, all_categorical, declared_columns)
        encoded_scan = self._select_columns(names, reader)
        descriptors = ChunkDescriptors(reader.retry_as_strings(encoded_scan.get_chunk_descriptors))
        data = EncodedData(descriptors, reader.get_categories(), encoded_scan.columns, exclusions)
        warn_about_near_duplicates(data.columns, data.categories)
        self._encoding_cache = _EncodingCache(key, {*string_columns, *first_reader.string_columns}, data)
        return data

    def _read_fingerprints(self) -> list[FileFingerprint]:
        return [FileFingerprint.read_from_path(path) for path in self.paths]

    def __iter__(self) -> Iterator[np.ndarray]:
        descriptors, categories = self._get_descriptors_and_categories()
        for descriptor in descriptors:
            if descriptor.fingerprint:
                descriptor.fingerprint.check_unchanged(descriptor.origin_row)
            rows = np.array(ensure_float_array(descriptor.read(), get_compute_dtype(descriptor.dtype)))
            yield rows if categories is None else decode_rows(rows, categories)

    def get_chunk_descriptors(self) -> list[ChunkDescriptor]:
        """Return the unread chunks. Files other than .npy are decoded once, and again only if they change.

        Returns
        -------
        list of ChunkDescriptor
            Each has a `shape`, and a `read` function that memory-maps its rows.
        """
        fingerprints = self._read_fingerprints()
        if fingerprints == self._fingerprints:
            return self._descriptors
        if self._fingerprints:
            self.__dict__.pop("_dataset", None)  # it caches the metadata of the changed files
        self._fingerprints = []
        self._descriptors = []
        self._units = {}
        descriptors = [descriptor for file in fingerprints for descriptor in self._make_file_descriptors(file)]
        if not descriptors:
            raise ValueError(f"{self.paths[0]} has no rows")
        first = descriptors[0]
        for descriptor in descriptors:
            if descriptor.shape[1] != first.shape[1]:
                widths = (
                    f"{descriptor.origin} has {descriptor.shape[1]} columns, but {first.origin} has {first.shape[1]}"
                )
                raise ValueError(widths)
        self._fingerprints = fingerprints
        self._descriptors = descriptors
        return descriptors

    def _make_file_descriptors(self, fingerprint: FileFingerprint) -> list[ChunkDescriptor]:
        is_mapped = is_npy(fingerprint.path) and not self._options.missing
        return self._make_npy_descriptors(fingerprint) if is_mapped else self._decode_to_spool(fingerprint)

    def _make_mapped_descriptors(
        self, path: str, header: NpyHeader, fingerprint: FileFingerprint, spool: Spool | None = None
    ) -> list[ChunkDescriptor]:
        """Return descriptors that map their rows only when read, since each mapping holds a file descriptor."""
        n_rows, width = header.shape
        descriptors = []
        for start, stop in split_row_range(n_rows, width, self._chunk_rows):
            shape = stop - start, width
            if header.is_fortran:
                read = functools.partial(_read_fortran_rows, path, header, start, stop)
            else:
                offset = header.offset + start * width * header.dtype.itemsize
                read = functools.partial(map_file_rows, path, offset, header.dtype, shape)
            descriptors.append(ChunkDescriptor(read, shape, header.dtype, fingerprint.path, start, fingerprint, spool))
        return descriptors

    def _make_npy_descriptors(self, fingerprint: FileFingerprint) -> list[ChunkDescriptor]:
        self._options.check_no_skip(fingerprint.path)
        header = read_npy_header(fingerprint.path)
        descriptors = self._make_mapped_descriptors(fingerprint.path, header, fingerprint)
        if self._requested_columns is None:
            return descriptors
        width = header.shape[1]
        if not len(self._requested_columns) or not all(column in range(width) for column in self._requested_columns):
            raise ValueError(
                f"columns must be positions from 0 to {width - 1} for {fingerprint.path}, "
                f"not {self._requested_columns!r}"
            )
        column_indices = [int(column) for column in self._requested_columns]
        return [
            descriptor._replace(
                read=functools.partial(_read_columns, descriptor.read, column_indices),
                shape=(descriptor.shape[0], len(column_indices)),
            )
            for descriptor in descriptors
        ]

    @functools.cached_property
    def _first_names(self) -> list[str]:
        return self._open_first_reader().column_names

    def _resolve_file_columns(self, path: str) -> list[str]:
        selected_names = self._selected_columns
        first_names = self._first_names
        reader = self._open_reader(path)
        if self._requested_columns is None and not reader.has_header and reader.column_names != first_names:
            return reader.get_numeric_names()  # without a header, columns are matched by order
        return reader.resolve_columns(selected_names)

    def _check_units(self, reader: TableReader, names: list[str]) -> None:
        """Raise `ValueError` if one of the numeric columns `names` had another unit in an earlier file."""
        units = reader.get_units()
        for index, name in enumerate(names):
            if name not in units or (self._encoding_reader and self._encoding_reader.is_string_column(index)):
                continue
            unit, path = self._units.setdefault(index, (units[name], reader.path))
            if unit != units[name]:
                raise ValueError(
                    f"Column {name!r} is in {unit} in {path}, but in {units[name]} in {reader.path}. Convert it to one "
                    f"unit, or exclude it with {self._options.format_option('columns')}."
                )

    def _report_notes(self, reader: TableReader) -> None:
        """Warn about each of the reader's notes, unless an earlier file had the same one."""
        for note in reader.notes:
            if note not in self._reported_notes:
                self._reported_notes.add(note)
                warnings.warn(f"{reader.path}: {note}", stacklevel=1)

    def _decode_to_spool(self, fingerprint: FileFingerprint) -> list[ChunkDescriptor]:
        """Decode a file to a temporary binary file of floats, and return the descriptors of its chunks."""
        names = self._resolve_file_columns(fingerprint.path)
        reader = self._open_reader(fingerprint.path)
        if encoder := self._encoding_reader:
            blocks, dtype = encoder.iterate_arrays(reader, names), encoder.get_float_dtype(reader, names)
        else:
            blocks, dtype = reader.iterate_arrays(names), reader.get_float_dtype(names)
        spool = Spool(fingerprint.path)
        n_rows = 0
        with spool.open_for_writing() as file:
            for block in blocks:
                file.write(block.data)
                n_rows += len(block)
        fingerprint.check_unchanged(n_rows)
        self._check_units(reader, names)
        self._report_notes(reader)
        shape = n_rows, len(reader.get_feature_names(names))
        return self._make_mapped_descriptors(spool.path, NpyHeader(shape, False, dtype, 0), fingerprint, spool)


def scan(
    path: FilePath | Iterable[FilePath],
    columns: Sequence[str | int] | None = None,
    *,
    chunk_rows: int | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    skip: int | None = None,
    sheet: str | None = None,
) -> Scan:
    """Return a lazy reader of files, which any estimator accepts as X and reads in chunks.

    The arguments from `header` on override the inferred file format.

    Estimators that accept strings, such as `MixedMixture`, also get the string columns. Others get only numeric ones.

    Parameters
    ----------
    path : path, glob pattern, or list of paths
        A .npy, Parquet, workbook or CSV file, or a Parquet directory. The files of a pattern or a directory are
        read in natural order: part2 before part10.
    columns : list of str or int, default=None
        Names or indices. By default, all columns that the estimator accepts, except identifiers.
    chunk_rows : int, default=None
        The number of rows per chunk. By default, chunks take up to 128 MB.
    header : bool, default=None
        Whether the first row holds the column names.
    separator : str, default=None
        One character, or "whitespace" for runs of spaces and tabs.
    decimal : {".", ","}, default=None
        The decimal mark. The other mark is then the thousands separator.
    encoding : str, default=None
        The text encoding, such as "cp1250".
    missing : str, number, or list of them, default=None
        Additional markers for missing values, such as -999.
    skip : int, default=None
        The number of lines above the table.
    sheet : str, default=None
        The sheet of a workbook; by default the first.

    Returns
    -------
    Scan
        The files, which are read only when an estimator or an iteration requests their rows.

    Examples
    --------
    >>> np.savetxt("rows.csv", [[1.5, 2], [2.5, 3], [8.5, 9]], delimiter=",", header="x,y", comments="")
    >>> rows = fastem.scan("rows.csv")
    >>> rows.columns, rows.shape
    (['x', 'y'], (3, 2))
    >>> fastem.KMeans(2, random_state=0).fit(rows).labels_.tolist()
    [0, 0, 1]
    """
    if isinstance(missing, str) or not isinstance(missing, Iterable | None):
        missing = [missing]
    markers = None if missing is None else [str(marker) for marker in missing]
    options = ReadOptions(header, separator, decimal, encoding, markers, skip, sheet)
    if chunk_rows is not None and not (isinstance(chunk_rows, int) and chunk_rows > 0):
        raise ValueError(f"chunk_rows must be a positive integer, not {chunk_rows!r}")
    if isinstance(columns, str):
        columns = [columns]
    if not isinstance(path, str | os.PathLike):
        paths = [os.fspath(file_path) for file_path in path]
    elif os.path.isdir(path):
        directory = os.path.abspath(path)
        options.check_no_skip(directory)
        return Scan(list_parquet_parts(directory), columns, chunk_rows, options, directory)
    elif os.path.exists(path):
        paths = [os.fspath(path)]
    else:
        paths = sort_naturally(glob.glob(os.fspath(path), recursive=True))
    if not paths:
        raise FileNotFoundError(f"No file matches {path}")
    return Scan([os.path.abspath(file_path) for file_path in paths], columns, chunk_rows, options)
