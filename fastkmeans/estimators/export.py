"""A fitted model as scikit-learn's own, for tools that know only its classes."""

import copy
from typing import Any

import numpy as np

from fastkmeans.data.cosine import directions
from fastkmeans.estimators.base import CenterModel
from fastkmeans.estimators.inputs import check_centers, result_dtype, to_host
from fastkmeans.estimators.parameters import is_array_like
from fastkmeans.threads.task import count_threads

COPIED = ("n_features_in_", "feature_names_in_", "n_iter_", "_sklearn_output_config")


class Exportable(CenterModel):
    """A model that scikit-learn's `KMeans` can stand in for."""

    def to_sklearn(self) -> Any:
        """Make a fitted `sklearn.cluster.KMeans` with these centres, for tools such as skl2onnx and skops.

        It shares no memory with this model, and its pickle opens where fastkmeans is not installed.

        Returns
        -------
        model : sklearn.cluster.KMeans
            It has this model's column names and `set_output` setting, and its `labels_`, `inertia_` and `n_iter_`
            where those exist. All arrays are NumPy's. It has every parameter that both classes know, but a callable
            `init` becomes "k-means++" and a `Generator` as `random_state` becomes None.

        See Also
        --------
        KMeans.from_centers : Goes the other way.

        Notes
        -----
        The result computes as scikit-learn does. So rounding decides its near ties, and it predicts only on rows of
        its centres' dtype, where anything but float32 counts as float64.

        scikit-learn has no cosine metric, so such a model becomes a Euclidean one with centres of unit length. It
        predicts the same clusters, except for rows of zeros. Put a `Normalizer` before it for the other results: its
        `transform` is then `sqrt(2 * transform(X))` of this model, and its `score` twice this one's. Its `inertia_` is
        doubled to match, and a refit of it is not spherical.

        Examples
        --------
        >>> from fastkmeans import KMeans
        >>> model = KMeans(2, random_state=0).fit([[1, 2], [1, 4], [10, 2], [10, 4]]).renumber(0).to_sklearn()
        >>> type(model)
        <class 'sklearn.cluster._kmeans.KMeans'>
        >>> model.predict([[0, 0], [12, 3]]).tolist()
        [0, 1]
        """
        from sklearn.cluster._kmeans import KMeans  # the public name may be patched

        fitted, access, centers = vars(self), self._reading(), self._checked_centers()
        model = KMeans()
        parameters = {name: _portable(name, fitted[name]) for name in model.get_params() if name in fitted}
        model.set_params(**parameters | {"n_clusters": len(centers)})
        vars(model).update({name: copy.deepcopy(fitted[name]) for name in COPIED if name in fitted})
        dtype = result_dtype(np.asarray(to_host(self.cluster_centers_)))
        model.cluster_centers_ = (directions(centers) if access.cosine else centers).astype(dtype, copy=False)
        model._n_features_out, model._n_threads = len(centers), count_threads(access.n_jobs)
        if "labels_" in fitted:
            model.labels_ = np.array(to_host(self.labels_), np.int32)
        if "inertia_" in fitted:
            model.inertia_ = float(self.inertia_) * (2 if access.cosine else 1)
        return model


def _portable(name: str, value: Any) -> Any:
    """A copy of a parameter that scikit-learn accepts and that holds no code."""
    if name == "init" and not isinstance(value, str):
        return check_centers(value, None, None) if is_array_like(value) else "k-means++"
    return None if isinstance(value, np.random.Generator) else copy.deepcopy(value)
