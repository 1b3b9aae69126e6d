"""The fields of faiss's `ClusteringParameters`. `Kmeans` explains them."""

from typing import Any

from fastkmeans.estimators.parameters import BOOLEAN, COUNT, NON_NEGATIVE, NONE, Rule, integer

DEFAULTS: dict[str, Any] = {
    "niter": 25,
    "nredo": 1,
    "seed": 1234,
    "max_points_per_centroid": 256,
    "min_points_per_centroid": 39,
    "early_stop_threshold": 0.0,
    "init_method": 0,
    **dict.fromkeys(("spherical", "verbose", "frozen_centroids", "int_centroids"), False),
    # These choose among faiss's own means to the same end, and have no effect here.
    "afkmc2_chain_length": 50,
    "check_input_data_for_NaNs": True,
    "decode_block_size": 32768,
    **dict.fromkeys(("update_index", "use_faster_subsampling", "use_super_kmeans"), False),
}
RULES: dict[str, Rule] = {
    **dict.fromkeys(("d", "k", "nredo", "max_points_per_centroid"), COUNT),
    **dict.fromkeys(("niter", "min_points_per_centroid", "init_method"), integer(0)),
    **dict.fromkeys(("spherical", "verbose", "frozen_centroids", "int_centroids"), BOOLEAN | integer(0)),
    "seed": integer(-(2**31)),
    "early_stop_threshold": NON_NEGATIVE,
    "gpu": BOOLEAN | integer(-1) | NONE,
}


class Options:
    """A view of those that a model holds."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        vars(self)["_attributes"] = attributes

    def __getattr__(self, name: str) -> Any:
        _check_name(name)
        return self._attributes[name]

    def __setattr__(self, name: str, value: Any) -> None:
        _check_name(name)
        self._attributes[name] = value

    def __dir__(self) -> list[str]:
        return list(DEFAULTS)


def _check_name(name: str) -> None:
    if name not in DEFAULTS:
        raise AttributeError(f"{name!r} is not a clustering parameter.")
