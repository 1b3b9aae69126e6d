"""The orders that `renumber` can give. An order lists the clusters' old numbers, by their new ones."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.data.numeric import column_names
from fastkmeans.estimators.inputs import check_centers, to_host
from fastkmeans.estimators.parameters import ARRAY, INTEGERS, NONE, Rule, check_parameters

COLUMN = Rule(lambda by: isinstance(by, (str, *INTEGERS)) and not isinstance(by, bool), "a column's name or position")
MODEL = Rule(lambda by: isinstance(by, BaseEstimator) or hasattr(by, "cluster_centers_"), "a fitted model")
BY = Rule(lambda by: isinstance(by, str) and by == "size", "'size'") | COLUMN | MODEL | ARRAY | NONE


def _names(model: Any) -> list[Any]:
    return list(getattr(model, "feature_names_in_", ()))


def asks_for_size(model: Any, by: Any) -> bool:
    """This also refuses a `by` of no known kind."""
    check_parameters("renumber", {"by": by}, {"by": BY})
    if not (isinstance(by, str) and by == "size"):
        return by is None
    if by in (names := _names(model)):
        raise ValueError(
            f"by='size' is ambiguous, because a column has that name. Call renumber({names.index(by)}) to order by "
            "the column, or renumber() to order by the clusters' sizes."
        )
    return True


def order_by_size(model: Any, k: int) -> Longs:
    """A stream's `labels_` cover only its last batch, and an old pickle has nothing else."""
    sizes = getattr(model, "cluster_sizes_", getattr(model, "cluster_weights_", None))
    if sizes is None:
        if not hasattr(model, "labels_"):
            raise ValueError("This model has seen no rows, so its clusters have no size. Order them by a column.")
        sizes = np.bincount(np.asarray(to_host(model.labels_)), minlength=k)
    return np.argsort(-np.asarray(sizes), kind="stable")


def find_column(model: Any, by: Any, d: int) -> int:
    if not isinstance(by, str):
        if not -d <= by < d:
            raise ValueError(f"by={by} is not the position of a column: the model has {d}.")
        return int(by)
    if by not in (names := _names(model)):
        known = f"the model's are {names}" if names else "the model's have no names, so give a position"
        raise ValueError(f"by={by!r} is neither 'size' nor a column: {known}.")
    return names.index(by)


def read_reference(model: Any, by: Any, d: int, *, landmarks: bool = False) -> tuple[Doubles, Ints]:
    """The centres of `by`, or its landmarks if those will do, with the model's columns; and the cluster of each."""
    while isinstance(by, Pipeline):
        by = by[-1]
    labels = None
    if not MODEL.accepts(by):
        points, theirs = by, [name for name in column_names(by) or () if isinstance(name, str)]
    elif hasattr(by, "cluster_centers_"):
        points, theirs = by.cluster_centers_, _names(by)
    elif landmarks and hasattr(by, "landmarks_"):
        points, theirs, labels = by.landmarks_, _names(by), by.landmark_labels_
    else:
        error = ValueError if hasattr(by, "n_features_in_") else NotFittedError
        raise error(f"by is a {type(by).__name__} without cluster_centers_ to match. It must be a fitted k-means.")
    points, ours = check_centers(points, None, None, "by"), _names(model)
    if ours and theirs and (unshared := sorted(set(ours) ^ set(theirs))):
        raise ValueError(f"The model and by must have the same columns, but only one of them has {unshared}.")
    if points.shape[1] != d:
        raise ValueError(f"by has {points.shape[1]} columns, but the model has {d}.")
    if ours and theirs and ours != theirs:
        positions = {name: j for j, name in enumerate(theirs)}
        points = points.take([positions[name] for name in ours], axis=1)
    return points, np.arange(len(points), dtype=np.int32) if labels is None else labels


def order_by_match(costs: Doubles) -> Longs:
    """Give each cluster, a row of `costs`, the number of its partner, a column, in the cheapest pairing.

    Numbers must stay below k. So clusters with a higher partner or none take those that are left, in the same order.
    """
    k, m = costs.shape
    partners, order = np.full(k, max(k, m)), np.full(k, -1)
    rows, columns = linear_sum_assignment(costs)
    partners[rows] = columns
    kept, rest = np.split(np.argsort(partners, kind="stable"), [np.count_nonzero(partners < k)])
    order[partners[kept]] = kept
    order[order < 0] = rest
    return order


def keep_twins_in_order(order: Longs, centers: Doubles) -> Longs:
    """The first of several equal centres has all their rows, so it must remain the first."""
    firsts: dict[bytes, int] = {}
    # Adding 0 turns -0.0 into 0.0. np.unique would make a field of each column, and hashed features have a million.
    groups = np.array([firsts.setdefault((center + 0.0).tobytes(), c) for c, center in enumerate(centers)])
    settled = np.empty_like(order)
    settled[np.argsort(groups[order], kind="stable")] = np.argsort(groups, kind="stable")
    return settled


def new_numbers(order: Longs) -> Ints:
    """Each cluster's new number, by its old one."""
    return np.argsort(order).astype(np.int32)
