"""A summary's tables as data frames."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from fastkmeans._typing import Array
from fastkmeans.summary.columns import as_objects
from fastkmeans.summary.inputs import distinct
from fastkmeans.summary.wording import Wording, as_times

if TYPE_CHECKING:
    from fastkmeans.summary.summary import Summary


def _clusters(summary: "Summary") -> dict[str, Array]:
    wording = Wording(summary)
    described = [
        "; ".join(f"{trait.direction} {trait.feature} ({trait.versus})" for trait in wording.traits(c))
        for c in range(len(summary.clusters))
    ]
    own = {"cluster": summary.clusters, "size": summary.sizes, "share": summary.shares, "spread": summary.spreads}
    own["set_apart_by"] = as_objects(described)
    means = [
        as_times(values, kind) if kind in ("date", "duration") else values
        for values, kind in zip(summary.means.T, summary.feature_kinds, strict=True)
    ]
    return dict(zip(distinct([*own, *summary.features]), [*own.values(), *means], strict=True))


def _columns(summary: "Summary") -> dict[str, Array]:
    is_missing = as_objects(summary.feature_kinds) == "missing"
    missing = np.zeros(len(summary.columns))
    missing[summary.feature_columns[is_missing]] = summary.overall_means[is_missing]
    return {
        "column": as_objects(summary.columns),
        "kind": as_objects(summary.column_kinds),
        "variance_explained": summary.column_explained,
        "missing": missing,
    }


def _features(summary: "Summary") -> dict[str, Array]:
    tables = {
        "cluster": summary.clusters[:, None],
        "feature": as_objects(summary.features),
        "column": as_objects(summary.columns)[summary.feature_columns],
        "kind": as_objects(summary.feature_kinds),
        "mean": summary.means,
        "std": summary.stds,
        "coverage": summary.coverage,
        "other_mean": summary.other_means,
        "overall_mean": summary.overall_means,
        "overall_std": summary.overall_stds,
        "score": summary.scores,
    }
    return {name: np.broadcast_to(values, summary.means.shape).ravel() for name, values in tables.items()}


TABLES = {"clusters": _clusters, "columns": _columns, "features": _features}


def _import(names: list[str]) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    raise ImportError(f"to_frame needs {' or '.join(names)}: install it.")


def _for_polars(values: Array) -> Any:
    """polars would keep text as opaque objects, and has no column of mixed types."""
    return list(map(str, values)) if values.dtype.kind == "O" else values.copy()


def as_frame(summary: "Summary", table: str, library: str | None) -> Any:
    module = _import([library] if library else list(dict.fromkeys([summary.library or "pandas", "pandas", "polars"])))
    columns = TABLES[table](summary)
    if module.__name__ == "polars":
        return module.DataFrame({name: _for_polars(values) for name, values in columns.items()}, nan_to_null=True)
    return module.DataFrame(columns).set_index(list(columns)[: 2 if table == "features" else 1])
