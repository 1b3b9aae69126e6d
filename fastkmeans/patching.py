"""The swap of scikit-learn's k-means for ours, for code that cannot be edited."""

import importlib
from typing import Any, Self

from fastkmeans.estimators.bisecting import BisectingKMeans
from fastkmeans.estimators.functions import k_means, kmeans_plusplus
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.minibatch import MiniBatchKMeans

OURS = {ours.__name__: ours for ours in (KMeans, MiniBatchKMeans, BisectingKMeans, k_means, kmeans_plusplus)}

_in_force: set["Patch"] = set()
_displaced: dict[str, Any] = {}


class Patch:
    """One call of `patch_sklearn`. scikit-learn gets its names back when every such call is undone, in any order."""

    def __enter__(self) -> Self:
        # This copies kmeans_plusplus when it is first imported, and would keep ours for ever.
        importlib.import_module("sklearn.mixture")
        names = vars(importlib.import_module("sklearn.cluster"))
        _in_force.add(self)
        _displaced.update({name: found for name, ours in OURS.items() if (found := names[name]) is not ours})
        names.update(OURS)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.undo()

    def undo(self) -> None:
        """End this patch. A second call does nothing."""
        _in_force.discard(self)
        if not _in_force:
            vars(importlib.import_module("sklearn.cluster")).update(_displaced)
            _displaced.clear()


def patch_sklearn() -> Patch:
    """Make `sklearn.cluster` hand out fastkmeans' k-means, so that code which you cannot edit uses it.

    The names `KMeans`, `MiniBatchKMeans`, `BisectingKMeans`, `k_means` and `kmeans_plusplus` are swapped at once, for
    all threads of this process. Within scikit-learn, that reaches `KBinsDiscretizer(strategy="kmeans")` and the default
    start of `GaussianMixture` and `BayesianGaussianMixture`. Its private modules and its silhouettes stay as they are.

    Returns
    -------
    patch : context manager
        Call its `undo()`, or use it in a `with` statement, to end the patch. Patches may overlap, and scikit-learn's
        names return when the last one ends.

    See Also
    --------
    KMeans : The class to import in code that you can edit.
    KMeans.to_sklearn : Gives scikit-learn's own class, even under a patch.

    Notes
    -----
    `from sklearn.cluster import KMeans` keeps the class that it finds, whatever happens later. So patch before you
    import the code that should gain, and after you import tools that must recognise scikit-learn's own class, such as
    skl2onnx and skops. A worker process that is not forked from this one needs its own call.

    Results differ where those of the estimators do. `KMeans` parts from scikit-learn's at ties, at empty clusters and
    on float32 data, so `KBinsDiscretizer` can place some edges elsewhere in a column of integers. `MiniBatchKMeans` and
    `BisectingKMeans` make their own random draws.

    Models keep their class. Those of scikit-learn still predict, clone and pickle under the patch, but are not
    instances of the patched name. Those made through the patched name need fastkmeans to be unpickled.

    Examples
    --------
    >>> import sklearn.cluster
    >>> from fastkmeans import KMeans, patch_sklearn
    >>> with patch_sklearn():
    ...     sklearn.cluster.KMeans is KMeans
    True
    >>> sklearn.cluster.KMeans is KMeans
    False
    """
    return Patch().__enter__()
