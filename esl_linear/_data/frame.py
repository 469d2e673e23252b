"""Any in-memory table, seen as named columns that are converted only when used."""

import contextlib
import copy
import re
import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from esl_linear._checks import quoted
from esl_linear._data.wide import PLAIN_TYPES, read_block
from esl_linear._formula.design.block import NO_BLOCK, NumberBlock
from esl_linear._formula.expressions.clock import Clock, Timeline
from esl_linear._formula.expressions.levels import describe_labels
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear._formula.expressions.values import (
    SHORT,
    Labels,
    Mask,
    as_numbers,
    classify,
    from_arrow,
    mask_of,
    native,
    plain,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

BY_POSITION = "Or pass its .to_numpy(), but only if both hold the same rows in the same order."
_DATED = re.compile("date|period|timestamp", re.I)  # how the names of such types start
_MANY_COLUMNS = 32  # fewer are read as quickly one at a time

_LONGEST_GAP = 10  # in mean steps: how far from 0 the row numbers that a filter leaves may start


def package_of(value: object) -> str:
    """Return the name of the library that a value comes from, without importing it."""
    return type(value).__module__.partition(".")[0]


def is_dask(value: object) -> bool:
    """Return whether a value is a Dask collection."""
    return package_of(value) in ("dask", "dask_expr")


def is_chunked(data: object) -> bool:
    """Return whether the data come in chunks, and not as one table in memory."""
    return is_dask(data) or (callable(data) and not hasattr(data, "columns"))


def columns_in(name: str, frame: "Frame") -> list[str]:
    """Return the column of this name, or else the columns of a combination such as "state:year"."""
    return [name] if frame.has(name) else [part.strip() for part in name.split(":")]


def is_foreign_table(value: object) -> bool:
    """Return whether a value is a polars or Arrow table."""
    return package_of(value) in ("polars", "pyarrow") and hasattr(type(value), "columns")


def refuse_dask(value: object, what: str) -> None:
    """Refuse a Dask collection where values in memory are needed."""
    if is_dask(value):
        raise EslLinearError(
            f"{what} cannot be a Dask {type(value).__name__}. Pass the whole Dask DataFrame as the "
            "data of a formula, and name the column."
        )


def _copies_on_write() -> bool:
    """Return whether pandas copies a shared column before writing to it, as pandas 3 does."""
    return not pd.__version__.startswith("2.") or pd.options.mode.copy_on_write is True


class Frame:
    """A pandas, polars or Arrow table, or a mapping. A column may share the user's memory."""

    def __init__(self, data: Any, chunk: int | None = None) -> None:
        self.chunk = chunk
        # Whether the user could write to the columns, which must then be copied when they are read.
        self._shared = chunk is None and not (isinstance(data, pd.DataFrame) and _copies_on_write())
        parts = data.values() if isinstance(data, Mapping) else [data]
        self._indexed = any(isinstance(part, pd.DataFrame | pd.Series | Mapping) for part in parts)
        self._data = data = as_table(data)
        is_pandas = isinstance(data, pd.DataFrame)
        labels = data.column_names if package_of(data) == "pyarrow" else data.columns
        labels = labels.tolist() if is_pandas else labels
        self._labels = dict(zip(map(str, labels), labels))
        self._repeated = set()
        if len(self._labels) < len(labels):
            self._repeated = {n for n, uses in Counter(map(str, labels)).items() if uses > 1}
        self._extra: dict[str, pd.Series] = {}  # vectors that stand in for columns
        self._block = NO_BLOCK  # a copy of many columns, which later readings must match
        self.label_checksums: dict[tuple[str, int], int] = {}  # of clusters and folds, once read
        self.whole: tuple[Frame, Array] | None = None  # the whole frame, and these rows in it
        self.timeline: Timeline | None = None  # once it is read
        self.lags: dict[str, tuple[Clock, str, int]] = {}  # by name: a column, and periods back
        self.history: Frame | None = None  # for new rows: the fitted rows, and then these
        self.nrows: int = len(data)
        self.index: pd.Index = data.index if is_pandas else pd.RangeIndex(self.nrows)

    @staticmethod
    def of_block(block: NumberBlock, names: Sequence[str]) -> "Frame":
        """Return a frame of the columns of a block. Only ``names`` are listed as columns."""
        frame = copy.copy(_empty_frame())
        frame._block = block
        frame._labels = dict(zip(names, names))
        frame._extra = {}
        frame.label_checksums = {}
        frame.nrows = block.data.shape[1]
        frame.index = pd.RangeIndex(frame.nrows)
        return frame

    @property
    def names(self) -> Mapping[str, Hashable]:
        """The names of the columns, in order."""
        return self._labels

    @property
    def uncut(self) -> "Frame":
        """The frame with all the rows that these were taken from."""
        return self if self.whole is None else self.whole[0].uncut

    @property
    def levels(self) -> list[str]:
        """The names of the index's levels. They serve as columns, but ``.`` leaves them out."""
        names = self.index.names
        return [n for n in names if isinstance(n, str) and n not in self._labels]

    def has(self, name: object) -> bool:
        """Return whether a name is that of a column, an added vector or a level of the index."""
        return name in self._labels or name in self._extra or name in self.levels

    def dates(self) -> dict[str, pd.Series]:
        """Return, by name, the columns and the levels of the index that hold dates or periods."""
        found = {}
        for level, name in enumerate(self.index.names):
            found[name or "the index"] = pd.Series(self.index.get_level_values(level))
        for name, dtype in zip(self._labels, getattr(self._data, "dtypes", ())):
            found |= {name: self.column(name)} if _DATED.match(str(dtype)) else {}
        return {str(name): c for name, c in found.items() if _DATED.match(str(c.dtype))}

    def take(self, positions: Array) -> "Frame":
        """Return a frame of some of the rows, which remembers the whole that it was taken from."""
        part = copy.copy(self)
        part.whole = (self, positions)
        part.nrows = len(positions)
        part.index = self.index[positions]
        # What was read from all the rows does not hold for these.
        part._extra = {}
        part.label_checksums = {}

        part.timeline = None
        return part

    def column(self, name: str) -> pd.Series:
        """Return one column as a Series.

        Its values are in row order, and its index means nothing.
        """
        if name in self._extra:
            return self._extra[name]
        if self.whole is not None:
            return self.whole[0].column(name).iloc[self.whole[1]]
        if name in self._block.places:
            label = self._labels.get(name)
            return pd.Series(self._block.column(name), self.index, name=label, copy=False)
        if name in self.lags:
            return self._lagged_column(*self.lags[name]).rename(name)
        if name not in self._labels:
            return self._index_level(name)
        if name in self._repeated:
            raise EslLinearError(
                f"The data have several columns named {name!r}. Rename or drop one."
            )
        column = self._data[self._labels[name]]
        if not isinstance(column, pd.Series):
            column = as_pandas(column)
            if package_of(self._data) == "pyarrow" and _was_categorical(
                self._data.schema.field(name)
            ):
                return column.cat.reorder_categories(column.cat.categories.sort_values())
            return column
        return native(column.copy() if self._shared else column)

    def _lagged_column(self, clock: Clock, name: str, count: int) -> pd.Series:
        """Return a column's values ``count`` periods earlier, missing if there is no such row."""
        rows = Timeline.of(clock, self).rows_before(count)
        values = plain(self.column(name))
        if values.dtype == bool:
            values = values.astype("boolean")  # which can be missing
        return pd.Series(values.array.take(rows, allow_fill=True), self.index)

    def number_block(self, names: Sequence[str]) -> NumberBlock:
        """Return those of the named columns that are plain numbers, if they are many and short.

        Any others are left to ``column``, and to the checks that explain what is wrong with them.
        """
        if self.whole is not None:
            block = self.whole[0].number_block(names)
            return block.take(self.whole[1]) if block.places else block
        if self._block.places:
            return self._block.only(names)
        if len(names) >= _MANY_COLUMNS and 0 < self.nrows <= SHORT and not self._repeated:
            self._block = read_block(self._data, list(self._labels), names)
        return self._block

    def matrix(self, names: Sequence[str]) -> Array:
        """Return numeric columns as the rows of a new matrix of floats, with NaN where missing."""
        if self.whole is not None:
            return self.whole[0].matrix(names)[:, self.whole[1]]
        if isinstance(self._data, pd.DataFrame) and not self._repeated:
            with contextlib.suppress(KeyError):  # the loop below explains it
                block = self._data[[self._labels[name] for name in names]]
                if PLAIN_TYPES.issuperset(block.dtypes.tolist()):
                    return block.to_numpy(float, copy=True).T
        return np.array([_as_floats(name, self.column(name)) for name in names])

    def _index_level(self, name: str) -> pd.Series:
        """Return the level of the index with this name as a column, or raise if there is none."""
        if name not in self.levels:
            raise EslLinearError(unknown_column(name, [*self._labels, *self.levels]))
        if self.levels.count(name) > 1:
            raise EslLinearError(f"The index has several levels named {name!r}. Rename one.")
        return native(pd.Series(self.index.get_level_values(name), name=name))

    def add_vector(self, name: str, vector: Any) -> None:
        """Let one of the caller's vectors stand in for a column."""
        if self.whole is not None and len(vector) == self.whole[0].nrows:
            return self.whole[0].add_vector(name, vector)
        column, absent = self.per_row(vector, f"The variable {name}")
        if absent is not None:
            raise EslLinearError(f"{name} has a different index from the data. Make it a column.")
        self._extra[name] = column
        return None

    def per_row(self, given: Any, what: str) -> tuple[pd.Series, Mask]:
        """Return a value for each row, and a mask of the rows for which a Series has no entry.

        ``given`` is a column's name, a Series (matched by index) or an array (matched by position).
        ``what`` names it in errors.
        """
        if isinstance(given, str):
            return self.column(given), None
        refuse_dask(given, what)
        if self.whole is not None and np.shape(given)[:1] == (self.whole[0].nrows,):
            column, absent = self.whole[0].per_row(given, what)
            rows = self.whole[1]
            return column.iloc[rows], None if absent is None else mask_of(absent[rows])
        if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
            given = given.iloc[:, 0]
        elif is_foreign_table(given):
            given = _only_column(Frame(given), what)
        if isinstance(given, pd.Series):
            given = native(given)
            if given.index.equals(self.index):
                return given.copy(), None
            if not self._indexed:
                raise EslLinearError(
                    f"{what} cannot be matched to the rows by index, as the data have none. "
                    f"Pass a column's name. {BY_POSITION}"
                )
            if not (given.index.is_unique and self.index.is_unique):
                raise EslLinearError(
                    f"{what} cannot be matched to the rows, as an index has duplicate labels. "
                    f"Pass a column's name. {BY_POSITION}"
                )
            return given.reindex(self.index), mask_of(~self.index.isin(given.index))
        if package_of(given) in ("polars", "pyarrow"):
            given = as_pandas(given)
        if isinstance(given, list | tuple) and any(map(pd.api.types.is_list_like, given[:1])):
            given = np.array(given, object)  # rows of unequal length have no other shape
        if np.shape(given) == (self.nrows, 1):
            given = np.ravel(given)
        if np.shape(given) != (self.nrows,):
            raise EslLinearError(
                f"{what} must be a column's name or have one value for each of the "
                f"{self.nrows:,} rows, not the shape {np.shape(given)}."
            )
        return native(pd.Series(given).copy()), None

    @property
    def lengths(self) -> set[int]:
        """The lengths that a vector with a value for each row may have."""
        return {self.nrows} if self.whole is None else {self.nrows, self.whole[0].nrows}

    def refuse_shifted(self) -> None:
        """Refuse the frame that ``read_csv`` makes when only the rows end with a separator."""
        if self.whole is not None:
            return self.whole[0].refuse_shifted()
        if self.nrows < 2 or len(self._labels) < 2 or not _was_a_column(self.index):
            return None
        last = self._data.iloc[:, -1]
        empty = last.dtype == float and np.isnan(last.iloc[0]) and last.isna().all()
        if empty and not str(last.name).startswith("Unnamed: "):  # or else the header has one too
            raise EslLinearError(
                f"The last column, {quoted(last.name)}, is empty and the index holds values such "
                f"as {quoted(self.index[0])}, so each column may have its neighbour's name. If so, "
                "read the file with index_col=False. If not, drop the empty column."
            )
        return None

    def row_name(self, position: int) -> str:
        """Return how a message should name the row at this position."""
        name = f"row {quoted(self.index[position])}"
        return name if self.chunk is None else f"{name} of chunk {self.chunk}"


@cache
def _empty_frame() -> Frame:
    """Return one shared frame with no rows, which is quicker to copy than a new one is to make."""
    return Frame(pd.DataFrame())


def _as_floats(name: str, column: pd.Series) -> Array:
    """Return a response column as floats with NaN where missing, or raise if it is not numeric."""
    values = classify(column)
    if (numbers := as_numbers(values)) is None or numbers.kind != "number":
        held = describe_labels(name, values.labels) if isinstance(values, Labels) else "Convert it."
        raise EslLinearError(f"The response {name!r} must be numeric. {held}")
    return np.where(False if values.missing is None else values.missing, np.nan, numbers.data)


def _was_a_column(index: pd.Index) -> bool:
    """Return whether an unnamed index may hold data, and not row numbers (shuffled or filtered)."""
    if any(name is not None for name in index.names):
        return False
    if index.dtype.kind not in "iu":
        return index.dtype.kind in "fOb"
    if isinstance(index, pd.RangeIndex) and index.start == 0:
        return False
    labels = index.to_numpy()
    step = (labels.max() - labels.min()) / (len(labels) - 1)
    filtered = index.is_monotonic_increasing and step > 1 and labels[0] < _LONGEST_GAP * step
    return not (labels.min() == 0 or (index.is_unique and filtered))


def _only_column(table: Frame, what: str) -> ExtensionArray:
    """Return the values of a table's one column, or raise if it has several."""
    if len(table.names) != 1:
        raise EslLinearError(f"{what} must be one column, not a table of {len(table.names)}.")
    return table.column(*table.names).array


def as_pandas(column: Any) -> pd.Series:
    """Return a polars or Arrow column as a Series."""
    return from_arrow(column) if package_of(column) == "pyarrow" else _from_polars(column)


def _was_categorical(field: Any) -> bool:
    """Return whether an Arrow field was exported from a polars Categorical, which has no order."""
    marked = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
    return marked and hasattr(field.type, "index_type")


def _from_polars(column: Any) -> pd.Series:
    """Return a polars column as a Series, by way of NumPy, so that pyarrow is not needed."""
    dtype = column.dtype
    kind = type(dtype).__name__
    if kind in ("String", "Categorical", "Enum"):
        return _polars_labels(column, kind)
    if dtype.is_nested() or kind.endswith("Int128"):
        return pd.Series(column.to_list(), dtype=object)
    if dtype.is_integer() and column.null_count():
        gaps = column.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), gaps))
    if dtype.is_float() and column.null_count():
        column = column.fill_null(np.nan)  # faster than leaving it to to_numpy
    series = pd.Series(column.to_numpy(), copy=False)
    zone = getattr(dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series


def _polars_labels(column: Any, kind: str) -> pd.Series:
    """Return a polars column of text or categories as a Series.

    It goes through integer codes, so that no Python string is made for each row.
    """
    polars = sys.modules["polars"]
    if kind != "Enum":
        text = column.cast(polars.String)
        column = text.cast(polars.Enum(text.unique().drop_nulls().sort()))
    codes = column.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    labels = column.dtype.categories.to_list()
    if kind == "String":
        return pd.Series(np.array([*labels, None], object)[codes], dtype=object, copy=False)
    return pd.Series(pd.Categorical.from_codes(codes, labels, ordered=kind == "Enum"))


def as_table(data: Any) -> Any:
    """Return the data as a pandas, polars or Arrow table to which the user can add no column."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    kind = type(data).__name__
    if (package_of(data), kind) == ("polars", "DataFrame"):
        return data.clone()
    if package_of(data) == "pyarrow" and kind in ("Table", "RecordBatch"):
        return data
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    remedy = (
        "Pass a pandas, polars or Arrow table, or a dict of columns, such as {'x': [1, 2]}, "
        "so that each value has its column's name."
    )
    if kind == "LazyFrame":
        remedy = "Call .collect() on it first."
    elif isinstance(data, str) and re.search(
        r"[^~]~(?!\d+[/\\.])", data
    ):  # not ~/a.csv or A~1/a.csv
        remedy = "The formula comes first and the data second, as in ols('y ~ x', data)."
    elif isinstance(data, str) or hasattr(data, "__fspath__"):
        remedy = "Read the file first, for instance with pd.read_csv."
    elif isinstance(data, Iterator) or (
        isinstance(data, list) and data and hasattr(data[0], "columns")
    ):
        remedy = (
            "Chunks may be read several times, and an iterator works only once. Pass a function "
            "that starts afresh, such as lambda: pd.read_csv(path, chunksize=100_000)."
        )
    raise EslLinearError(f"The data must be a table, but have the type {kind}. {remedy}")


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    """Return a dict of columns, or of the values of one row, as a DataFrame."""
    columns = {
        name: as_pandas(value) if package_of(value) in ("polars", "pyarrow") else value
        for name, value in data.items()
    }
    one_row = not any(map(pd.api.types.is_list_like, columns.values()))
    try:
        return pd.DataFrame(columns, index=[0] if one_row and columns else None, copy=False)
    except (ValueError, TypeError) as error:
        lengths = {n: len(v) for n, v in list(columns.items())[:12] if hasattr(v, "__len__")}
        raise EslLinearError(
            f"The columns do not make a table ({error}). Each must be a vector, and all of one "
            f"length. Their lengths are {lengths}."
        ) from None
