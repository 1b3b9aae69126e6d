"""One column of pandas, polars or NumPy, as numbers or as codes. Neither library is imported."""

import datetime
import sys
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles

DAY = 86_400  # seconds
EPOCH = datetime.date(1970, 1, 1).toordinal()


class Column(NamedTuple):
    """A "number", "flag", "date" or "duration" holds numbers, with times in seconds and NaN for a missing value.

    A "category" holds indices into `levels`, with -1 for a missing value. So does an "other", which has no levels.
    """

    kind: str
    values: Any  # (n,), or (n, count) for several numeric columns of an array or a sparse matrix
    levels: Any = ()
    ordered: bool = False  # the user chose the order of the levels


def is_from(library: str, kind: str, values: Any) -> bool:
    return isinstance(values, getattr(sys.modules.get(library), kind, ()))


def read_column(values: Any) -> Column:
    if is_from("pandas", "Series", values):
        return _from_pandas(values)
    if is_from("polars", "Series", values):
        return _from_polars(values)
    return _from_numpy(np.asanyarray(values))


def _other(missing: Any) -> Column:
    return Column("other", -np.asarray(missing, np.int8))


def _from_pandas(series: Any) -> Column:
    pd, dtype = sys.modules["pandas"], series.dtype
    if dtype.type is str or (dtype.name == "object" and pd.api.types.infer_dtype(series) == "string"):
        return Column("category", *series.factorize())
    if isinstance(dtype, np.dtype):
        return _from_numpy(series.to_numpy())
    if dtype.name == "category":
        return Column("category", series.cat.codes.to_numpy(), dtype.categories, ordered=True)
    if dtype.kind in "fiub" or dtype.type is Decimal:
        return Column(
            "flag" if dtype.kind == "b" else "number", series.astype("Float64").to_numpy(float, False, np.nan)
        )
    if dtype.name.startswith("period"):
        return _from_pandas(series.dt.to_timestamp())
    if dtype.kind in "Mm":
        local = series.dt.tz_localize(None) if "," in dtype.name else series  # only a time zone follows a comma
        return _from_pandas(local.astype(f"{dtype.kind}8[us]"))
    return _other(series.isna()) if dtype.type in (list, dict) else _from_objects(series.to_numpy(object))


def _from_polars(series: Any) -> Column:
    pl, dtype = sys.modules["polars"], series.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return Column("flag" if dtype == pl.Boolean else "number", series.cast(pl.Float64).to_numpy())
    if dtype == pl.Time:
        return _from_polars(series.cast(pl.Int64).cast(pl.Duration("ns")))
    if dtype.is_temporal():
        return _from_numpy((series.dt.replace_time_zone(None) if dtype == pl.Datetime else series).to_numpy())
    if dtype == pl.Enum:
        codes = series.to_physical().cast(pl.Int64).fill_null(-1)
        return Column("category", codes.to_numpy(), dtype.categories, ordered=True)
    if dtype in (pl.String, pl.Categorical):
        rows = series.to_frame("value").with_row_index()
        firsts = rows.select(pl.col("index").min().over("value").cast(pl.Int64)).to_series()
        return Column("category", np.where(series.is_null().to_numpy(), -1, firsts.to_numpy()), series)
    return _other(series.is_null().to_numpy()) if dtype.is_nested() else _from_objects(as_objects(series.to_list()))


def as_objects(values: Any) -> Array:
    """One element for each item, even if the items are sequences."""
    return np.fromiter(values, object, len(values))


def _from_numpy(values: Array) -> Column:
    kind = values.dtype.kind
    if kind in "fiub":
        return Column("flag" if kind == "b" else "number", values)
    if kind == "c" or values.ndim > 1:
        return _other(np.zeros(len(values)))
    if kind in "Mm":
        times = values.astype(f"{kind}8[s]") if np.datetime_data(values.dtype)[0] in "YM" else values
        seconds = (times - np.datetime64(0, "s") if kind == "M" else times) / np.timedelta64(1, "s")
        return Column("date" if kind == "M" else "duration", np.ma.filled(seconds, np.nan))
    return _from_objects(values if kind == "O" and not np.ma.isMA(values) else as_objects(values.tolist()))


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.generic | Decimal) and bool(value != value)


def _time_of_day(value: datetime.datetime | datetime.time) -> float:
    return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6


def _since_epoch(value: Any) -> float:
    """By the clock of the value's own time zone."""
    if isinstance(value, datetime.date):
        return (datetime.date.toordinal(value) - EPOCH) * DAY + (
            _time_of_day(value) if isinstance(value, datetime.datetime) else 0
        )
    return _length(value - np.datetime64(0, "s"))


def _length(value: Any) -> float:
    if isinstance(value, datetime.time):
        return _time_of_day(value)
    return value.total_seconds() if isinstance(value, datetime.timedelta) else value / np.timedelta64(1, "s")


# In this order, since a bool and a NumPy duration also pass for numbers.
_READERS: list[tuple[str, tuple[type, ...], Callable[[Any], float]]] = [
    ("flag", (bool, np.bool_), float),
    ("date", (datetime.date, np.datetime64), _since_epoch),
    ("duration", (datetime.timedelta, datetime.time, np.timedelta64), _length),
    ("number", (Real, Decimal), float),
]


def _from_objects(values: Array) -> Column:
    if str in set(map(type, values)):
        return factorize(values)
    missing = np.fromiter(map(_is_missing, values), bool, len(values))
    present = values[~missing]
    types = set(map(type, present))
    for kind, accepted, convert in _READERS:
        if all(issubclass(found, accepted) for found in types):
            numbers: Doubles = np.full(len(values), np.nan)
            numbers[~missing] = np.fromiter(map(convert, present), float, len(present))
            return Column(kind, numbers)
    return factorize(values)


def factorize(values: Array) -> Column:
    """Objects as a category, or as "other" if they cannot be hashed. A value's code is the first row that has it."""
    items = values.tolist()
    firsts: dict[Any, int] = {}
    try:
        codes = np.fromiter(map(firsts.setdefault, items, range(len(items))), np.int64, len(items))
    except TypeError:
        return _other(list(map(_is_missing, items)))
    missing = np.zeros(len(items), bool)
    missing[[first for value, first in firsts.items() if type(value) is not str and _is_missing(value)]] = True
    return Column("category", np.where(missing[codes], -1, codes), items)


def in_order(column: Column, used: Array) -> tuple[Array, list[Any]]:
    """These codes and their levels, in the user's order if there is one, and else sorted."""
    levels = [column.levels[code] for code in used.tolist()]
    order = list(range(len(used)))
    if not column.ordered:
        try:
            order.sort(key=levels.__getitem__)
        except TypeError:
            order.sort(key=lambda at: str(levels[at]))
    return used[order], [levels[at] for at in order]
