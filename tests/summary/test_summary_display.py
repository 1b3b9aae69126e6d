"""A summary as text, HTML, frames and a picture."""

from xml.etree import ElementTree

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from fastkmeans import summarize

CUSTOMERS = {
    "age": [23, 27, None, 58, 62, 66],
    "plan": ["free", "free", "free", "team", "team", "free"],
    "joined": np.array(["2024-01-01", "2024-01-11", "2024-01-21", "2020-03-01", "2020-03-11", "2020-03-21"], "M8[us]"),
    "size": [1e9 + 1, 1e9 + 2, 1e9 + 3, 1e9 + 1, 1e9 + 2, 1e9 + 3],
}
LABELS = ["new"] * 3 + ["old"] * 3


def new_axes():
    return Figure(figsize=(12, 6), layout="constrained").subplots()


def texts(ax):
    ax.figure.draw_without_rendering()
    return [text for text in ax.figure.findobj(Text) if text.get_text()]


def test_the_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    assert repr(summarize(pd.DataFrame(CUSTOMERS), LABELS)) == EXPECTED


EXPECTED = """\
2 clusters of 6 rows and 4 columns, with 62% of the variance explained

cluster  size  share  spread  set apart by       mean vs other rows
new         3    50%    0.50  late  joined       2024-01-11 vs 2020-03-11
                              more  plan = free  100% vs 33%
                              low   age          25.0 vs 62.0
old         3    50%    0.71  high  age          62.0 vs 25.0
                              early joined       2020-03-11 vs 2024-01-11
                              more  plan = team  67% vs 0%

mean in cluster               new               old               all  explained
joined                 2024-01-11        2020-03-11        2022-02-09       >99%
age                          25.0              62.0              47.2        98%
plan = free                  100%               33%               67%        50%
plan = team                    0%               67%               33%        50%
age is missing                33%                0%               17%        20%
size             1,000,000,002.00  1,000,000,002.00  1,000,000,002.00         0%

Each column counts the same. A spread of 1 is as wide as the whole table."""


@pytest.mark.parametrize("name", ["<script>", "a & b", "$x$", r"$\frac$", "_hidden", "a\nb", "\x1b[2J", "\u202eab"])
def test_names_levels_and_labels_stay_text(name):
    frame = pd.DataFrame({name: [1, 2, 8, 9], "c": [name, name, "b", "b"], f"{name}!": 0})
    summary, shown = summarize(frame, [name, name, "~", "~"]), name if name.isprintable() else repr(name)[1:-1]
    assert all(line.isprintable() for line in repr(summary).split("\n"))
    page = ElementTree.fromstring(summary._repr_html_().replace("<br>", "<br/>"))
    assert {element.tag for element in page.iter()} <= {
        "div",
        "b",
        "br",
        "span",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert not any(part.count("$") > 1 for part in page.itertext())
    for text in (repr(summary), "".join(page.itertext())):
        assert f"c = {shown}" in text and f"{shown}! (constant)" in text and text.count(shown) == 8
    drawn = [text for text in texts(summary.plot(new_axes())) if shown in text.get_text()]
    assert len(drawn) >= 3 and not any(text.get_parse_math() for text in drawn)


def test_wide_characters_keep_the_columns_aligned():
    lines = repr(summarize(pd.DataFrame({"年齢": [1, 2, 8, 9], "name": [1, 2, 8, 9]}), [0, 0, 1, 1])).split("\n")
    wide, narrow = (next(line for line in lines if line.startswith(name)) for name in ("年齢", "name"))
    assert wide.replace("年齢", "name") == narrow


def test_hundreds_of_columns_and_clusters_stay_readable(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    X, labels = naive.blobs(3000, 400), np.minimum(np.arange(3000) // 5, 299)
    X[labels == 299, 333] += 50
    summary = summarize(X, labels)
    lines = repr(summary).split("\n")
    assert len(lines) < 100 and max(map(len, lines)) <= 80 and len(summary._repr_html_()) < 200_000
    assert "the 12 largest of 300 clusters and 20 of 400 features" in lines[-3]
    ax = summary.plot(new_axes(), max_features=9, max_clusters=5)
    assert ax.collections[0].get_array().shape == (9, 5)
    assert "x333" in [text.get_text() for text in ax.get_yticklabels()]


def test_the_heat_map_holds_the_scores_and_the_means():
    from matplotlib import pyplot

    pyplot.switch_backend("Agg")
    summary = summarize(pd.DataFrame(CUSTOMERS), LABELS)
    ax = summary.plot()
    rows = [summary.features.index(text.get_text()) for text in ax.get_yticklabels()]
    np.testing.assert_array_equal(ax.collections[0].get_array(), summary.scores.T[rows])
    assert [text.get_text() for text in ax.texts[:3]] == ["2024-01-11", "2020-03-11", "2022-02-09"]
    pyplot.close(ax.figure)
    with pytest.raises(ValueError, match="nothing to plot"):
        summarize([1, 1], [0, 1]).plot()


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([1e-9, 2e-9, 5e-9, 6e-9], "1.5e-09 vs 5.5e-09"),
        ([1.0, 2.0, 1e38, 1e38], "1.50 vs 1e+38"),
        ([20_000, 30_000, 80_000, 99_000], "25,000 vs 89,500"),
        (np.array([1, 2, 50, 60], "m8[m]"), "90 s vs 3,300 s"),
        (np.array([0, 20, 600, 620], "M8[m]"), "1970-01-01 00:10 vs 1970-01-01 10:10"),
    ],
)
def test_figures_suit_their_units(values, shown):
    assert shown in repr(summarize(values, [0, 0, 1, 1]))


@pytest.mark.parametrize(("X", "labels"), [([5], [0]), ([1, 2], [0, 0]), ([1, 2], [0, 1]), ([None, None], [0, 1])])
def test_the_smallest_tables_can_be_shown(X, labels):
    summary = summarize(X, labels)
    assert "nan" not in repr(summary) + summary._repr_html_()
    assert len(summary.to_frame()) == len(set(labels))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_of_the_library_of_x(library):
    summary = summarize(library.DataFrame(CUSTOMERS), LABELS)
    frames = [summary.to_frame(table) for table in ("clusters", "columns", "features")]
    assert {type(frame) for frame in frames} == {library.DataFrame}
    clusters, columns, features = (f.reset_index() if library is pd else f.to_pandas() for f in frames)
    assert clusters.loc[1, ["cluster", "size", "age", "size (2)"]].tolist() == ["old", 3, 62, 1e9 + 2]
    assert clusters.loc[0, "joined"] == pd.Timestamp("2024-01-11")
    assert clusters.loc[1, "set_apart_by"].startswith("high age (62.0 vs 25.0); early joined")
    assert columns.loc[0].tolist() == ["age", "number", summary.column_explained[0], 1 / 6]
    assert features.loc[6, ["cluster", "feature", "mean", "other_mean"]].tolist() == ["old", "age", 62, 25]
