"""Draw the manual's pictures: `python docs/examples/pictures.py`."""

import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import make_blobs, make_moons

from fastkmeans import KMeans, KMeans1D, SpectralKMeans, choose_k, plot_silhouette

DOCS = Path(__file__).resolve().parents[1]
figure, axes = pyplot.subplots(2, 3, figsize=(12, 7), layout="constrained")


def show(ax, X, model, title):
    ax.scatter(*X.T, c=model.fit_predict(X) % 20, s=3, cmap="tab20")
    if hasattr(model, "cluster_centers_"):
        ax.plot(*model.cluster_centers_.T, "k+")
    ax.set(title=title, xticks=[], yticks=[])


grid = make_blobs(3000, centers=[(x, y) for x in range(6) for y in range(6)], cluster_std=0.15, random_state=0)[0]
show(axes[0, 0], grid, KMeans(36, random_state=1), "KMeans stops at a local optimum")
show(axes[1, 0], grid, KMeans(36, random_state=1, effort="best"), 'KMeans(effort="best")')

moons = make_moons(2000, noise=0.05, random_state=0)[0]
show(axes[0, 1], moons, KMeans(2, random_state=0), "KMeans draws straight boundaries")
show(axes[1, 1], moons, SpectralKMeans(2, random_state=0), "SpectralKMeans")

choose_k(make_blobs(1000, 3, centers=5, random_state=2)[0], random_state=0).plot(axes[0, 2])

rng = np.random.default_rng(0)
values = np.concatenate([rng.normal(mean, spread, 700) for mean, spread in [(0, 1), (5, 0.7), (9, 1), (16, 1.5)]])
axes[1, 2].hist(values, 80)
for position in KMeans1D(4).fit(values).breaks_:
    axes[1, 2].axvline(position, color="C3")
axes[1, 2].set(title="KMeans1D(4).breaks_", yticks=[])

figure.savefig(DOCS / "which-method.png", dpi=80)


example = {}
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "example.md").read_text("utf-8"), re.DOTALL)), example)
figure, axes = pyplot.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
example["choice"].plot(axes[0])
example["summary"].plot(axes[1])
plot_silhouette(example["prepared"], example["model"].labels_, ax=axes[2])
figure.savefig(DOCS / "example.png", dpi=80)
