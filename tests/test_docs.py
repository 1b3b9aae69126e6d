"""The manual's examples run. Those of one page share their names."""

import inspect
import re
import runpy
from pathlib import Path

import matplotlib
import pytest

import fastkmeans

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs" / f"{name}.md" for name in ("example", "which-method", "recipes", "migrating", "large-data")),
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


PUBLIC = [value for name in fastkmeans.__all__ if callable(value := getattr(fastkmeans, name))] + [
    fastkmeans.faiss.Kmeans
]
METHODS = {
    method
    for kind in [*PUBLIC, fastkmeans.faiss.Index]
    for name, method in inspect.getmembers(kind, inspect.isroutine)
    if not name.startswith("_") and inspect.unwrap(method).__module__.startswith("fastkmeans")
}


@pytest.mark.parametrize(
    "public", [*PUBLIC, *sorted(METHODS, key=lambda m: m.__qualname__)], ids=lambda p: p.__qualname__
)
def test_help_describes_every_parameter(public):
    described = re.findall(r"^\**(\w+)(?: : .*)?\n    \S", text := inspect.getdoc(public), re.MULTILINE)
    assert set(inspect.signature(public).parameters) - {"self", "_models"} <= set(described)
    if public in PUBLIC:
        sections = ["See Also", "Examples"] + ["References"] * (
            public.__name__ not in ("Choice", "warm_up", "patch_sklearn")
        )
        assert [section for section in sections if f"\n{section}\n---" not in text] == []


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        linked = page.parent / (path or page.name)
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
