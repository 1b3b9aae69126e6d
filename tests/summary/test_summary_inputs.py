"""The tables and labels that a summary reads."""

import datetime
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from processes import python
from scipy import sparse

from fastkmeans import summarize

LABELS, DAY = [0, 0, 0, 1, 1], 86_400
NUMBERS, FLAGS, WORDS = [1, 3, None, 5, 9], [True, False, None, True, True], ["a", "b", None, "b", "b"]
DECIMALS = [value and Decimal(value) for value in NUMBERS]
DURATIONS = [value and datetime.timedelta(value) for value in NUMBERS]
TIMES = [value and datetime.datetime(1970, 1, 1) + value for value in DURATIONS]
DATES, CLOCKS = [value and value.date() for value in TIMES], [value and datetime.time(0, 0, value) for value in NUMBERS]


def on_arrow(values, kind=None):
    array = pa.array(values, kind)
    return pd.Series(array, dtype=pd.ArrowDtype(array.type))


def everywhere(values):
    """Each library's own reading of the values, and plain objects with each mark for a missing one."""
    marked = [pd.Series([mark if v is None else v for v in values], dtype=object) for mark in (np.nan, pd.NA, pd.NaT)]
    own = [values, pd.Series(values), pl.Series(values), pl.Series(values, dtype=pl.Object), pa.table({"x0": values})]
    return [*own, pd.Series(values).convert_dtypes(), on_arrow(values), *marked]


COLUMNS = {
    ("number", 2, 7): [
        *everywhere(NUMBERS),
        *everywhere(DECIMALS),
        *(pd.Series(NUMBERS, dtype=dtype) for dtype in ("UInt8", "Float32", "float16", "Sparse[float]")),
        *(pl.Series(NUMBERS, dtype=dtype) for dtype in (pl.UInt8, pl.Int128, pl.Float32)),
        pl.Series([1, 3, np.nan, 5, 9], dtype=pl.Float64),
        np.ma.masked_equal([1, 3, 0, 5, 9], 0),
        np.array([(1,), (3,), (np.nan,), (5,), (9,)], [("x0", ">f4")]),
        sparse.coo_array(np.array(NUMBERS, float)),
        np.array(NUMBERS, np.longdouble),
    ],
    ("flag", 0.5, 1): everywhere(FLAGS),
    ("date", 2 * DAY, 7 * DAY): [
        *everywhere(TIMES),
        *everywhere(DATES),
        pd.Series(TIMES).dt.tz_localize("Asia/Tokyo"),
        pd.Series(TIMES).dt.tz_localize("Asia/Tokyo").astype(object),
        on_arrow(TIMES).dt.tz_localize("Asia/Tokyo"),
        pl.Series(TIMES).dt.replace_time_zone("Asia/Tokyo"),
        pd.Series(TIMES).dt.to_period("D"),
        *(np.array(DATES, f"M8[{unit}]") for unit in ("D", "ns")),
        np.ma.masked_array(np.array([1, 3, 0, 5, 9], "M8[D]"), [0, 0, 1, 0, 0]),
    ],
    ("duration", 2 * DAY, 7 * DAY): everywhere(DURATIONS),
    ("duration", 2, 7): everywhere(CLOCKS),
    ("category", 0.5, 0): [
        *everywhere(WORDS),
        pd.Series(WORDS, dtype=pd.CategoricalDtype(["unused", "a", "b"])),
        on_arrow(WORDS, pa.dictionary(pa.int8(), pa.string())),
        *(pl.Series(WORDS, dtype=dtype) for dtype in (pl.Categorical, pl.Enum(["unused", "a", "b"]))),
        np.ma.masked_equal(["a", "b", "", "b", "b"], ""),
        np.array(WORDS, np.dtypes.StringDType(na_object=None)),
    ],
}


@pytest.mark.parametrize(("expected", "column"), [(key, column) for key, found in COLUMNS.items() for column in found])
def test_every_kind_of_column(expected, column):
    summary = summarize(column, LABELS)
    assert (*summary.column_kinds, *summary.means[:, 0]) == expected
    assert (summary.features[-1], *summary.means[:, -1]) == ("x0 is missing", 1 / 3, 0)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">i4", "f2", "f4"])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda X: X.repeat(2, 1)[:, ::2], sparse.csc_array])
def test_any_dtype_and_layout(dtype, layout):
    X, labels = np.random.default_rng(0).integers(120, size=(3000, 4)).astype(dtype), np.arange(3000) % 2
    expected = [X[c::2].mean(axis=0, dtype=float) for c in range(2)]
    stored = layout(X.astype(float) if layout is sparse.csc_array and dtype in ("f2", ">i4") else X)
    np.testing.assert_allclose(summarize(stored, labels).means, expected)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_with_nothing_to_average(frame):
    columns = {"id": list("vwxyz"), "none": [None] * 5, "same": ["a"] * 5, "tags": [[1], [], None, [2, 3], [4]]}
    summary = summarize(frame(columns), LABELS)
    assert summary.column_kinds == ["identifier", "empty", "category", "other"]
    assert summary.top_features() == {0: ["tags is missing"], 1: ["tags is missing"]}
    assert "id (no common value), none (empty), same (constant), tags (unsupported type)" in " ".join(
        str(summary).split()
    )


@pytest.mark.parametrize("series", [pd.Series, pl.Series, np.array])
def test_an_id_column_gives_no_features(series):
    summary = summarize(series([f"user {i}" for i in range(50_000)]), np.arange(50_000) % 5)
    assert (summary.column_kinds, summary.means.shape) == (["identifier"], (5, 0))
    assert "nothing stands out" in repr(summary)


def test_a_rare_level_is_kept_if_it_marks_a_cluster():
    towns, labels = (np.arange(40_000) % 500).astype(str), np.arange(40_000) < 8
    towns[labels] = "Ys"
    summary = summarize(towns, labels)
    assert (len(summary.features), summary.top_features()[True]) == (31, ["x0 = Ys"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, ["x0", "x1", "x2"]),
        (["a", "a (2)", "a"], ["a", "a (2)", "a (3)"]),
        ([2020, "2020", 1.5], ["2020", "2020 (2)", "1.5"]),
        (pd.MultiIndex.from_tuples([("a", "min"), ("a", 2), ("b", "")]), ["a / min", "a / 2", "b"]),
    ],
)
def test_column_names_become_distinct_text(names, expected):
    summary = summarize(pd.DataFrame(np.arange(15).reshape(5, 3), columns=names), LABELS)
    assert (summary.columns, summary.means[0].tolist()) == (expected, [3, 4, 5])


@pytest.mark.parametrize(
    ("labels", "clusters"),
    [
        (np.array([-1, -1, -1, 10**12, 10**12]), [-1, 10**12]),
        (np.array(LABELS, float)[:, None], [0, 1]),
        (list("aaabb"), ["a", "b"]),
        (np.array(list("aaabb")), ["a", "b"]),
        ([1, 1, 1, "other", "other"], [1, "other"]),
        (pd.Series(LABELS, index=[4, 3, 2, 1, 0], dtype="Int8"), [0, 1]),
        (pd.Categorical(list("zzzaa"), list("zqa")), ["z", "a"]),
        (pd.Series(list("zzzaa"), dtype=pd.CategoricalDtype(list("zqa"))), ["z", "a"]),
        (pl.Series(list("zzzaa"), dtype=pl.Enum(list("zqa"))), ["z", "a"]),
        (pl.Series(list("aaabb")), ["a", "b"]),
        (pl.DataFrame({"cluster": LABELS}), [0, 1]),
        (np.array(LABELS, "M8[D]"), ["1970-01-01", "1970-01-02"]),
        (da.from_array(np.array(LABELS), chunks=2), [0, 1]),
    ],
)
def test_labels_of_any_type_go_by_position(labels, clusters):
    summary = summarize(pd.Series([1, 2, 3, 7, 9], index=[3, 3, 0, 9, 1]), labels)
    assert (summary.clusters.tolist(), summary.means.tolist()) == (clusters, [[2], [8]])
    assert len(summary.to_frame(library="polars")) == len(summary.to_frame("features")) == 2


@pytest.mark.parametrize(
    ("changed", "error", "cause"),
    [
        ({"labels": [0, 1]}, ValueError, "5 rows, but there are 2 labels"),
        ({"labels": [0, 0, None, 1, 1]}, ValueError, "missing value, first at row 2"),
        ({"labels": np.array([0, 0, 0, np.nan, 1])}, ValueError, "missing value, first at row 3"),
        ({"labels": pl.Series(WORDS)}, ValueError, "missing value, first at row 2"),
        ({"labels": pd.Series(FLAGS, dtype="boolean")}, ValueError, "missing value, first at row 2"),
        ({"labels": np.zeros((5, 2))}, ValueError, "one label for each row"),
        ({"labels": None}, ValueError, "one label for each row"),
        ({"labels": [[0, 1]] * 5}, TypeError, "one hashable value"),
        ({"sample_weight": [1, 1, -1, 1, 1]}, ValueError, "Negative"),
        ({"sample_weight": [0] * 5}, ValueError, "all zero"),
        ({"X": np.zeros((5, 2, 2))}, ValueError, "1 or 2 dimensions"),
        ({"X": "table.csv"}, ValueError, "Got str"),
        ({"X": [[1], [1, 2]] * 2 + [[1]]}, ValueError, "different lengths"),
        ({"X": pd.DataFrame(index=range(5))}, ValueError, "0 columns"),
        ({"X": pl.DataFrame({"a": []}), "labels": []}, ValueError, "0 rows"),
        ({"X": pl.LazyFrame({"a": NUMBERS})}, TypeError, "in memory"),
        ({"X": da.ones((5, 2))}, TypeError, "in memory"),
        ({"X": pd.DataFrame({"a": 1, "big": [1e300, 0, 0, 0, 0]})}, ValueError, "'big' of X holds values too large"),
        ({"feature_names": ["a", "b"]}, ValueError, "1 columns, but there are 2 feature_names"),
        ({"standardize": "yes"}, ValueError, "'standardize' parameter"),
    ],
)
def test_bad_input_is_named(changed, error, cause):
    with pytest.raises(error, match=cause):
        summarize(**{"X": NUMBERS, "labels": LABELS, **changed})


def test_polars_needs_neither_pandas_nor_arrow():
    script = """
import datetime, sys
class Absent:
    def find_spec(name, *_):
        if name in ("pandas", "pyarrow"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import fastkmeans, polars as pl
frame = pl.DataFrame({"n": [1, None, 5], "s": ["a", "a", None], "d": [datetime.date(2020, 1, d) for d in (1, 3, 9)]})
print(fastkmeans.summarize(frame, pl.Series(["p", "p", "q"])).to_frame()["d"][0], end=" ")
print(fastkmeans.summarize([1, 2, 3], [0, 0, 1]).to_frame()["x0"].to_list())
"""
    assert python(script) == "2020-01-02 00:00:00 [1.5, 3.0]"
