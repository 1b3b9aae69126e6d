"""The manual's examples run. Those of one page share their names."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest

import fastkmeans

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs" / f"{name}.md" for name in ("which-method", "recipes", "migrating", "large-data")),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    examples = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_the_first_example_reaches_scikit_learns_sse(capsys):
    runpy.run_path(str(ROOT / "docs/examples/palette.py"))
    ours, theirs = (int(sse.replace(",", "")) for sse in re.findall(r"SSE ([\d,]+)", capsys.readouterr().out))
    assert ours == pytest.approx(theirs, rel=0.01)


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in fastkmeans.__all__ if f"`{name}" not in reference] == []
