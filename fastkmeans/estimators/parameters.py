"""Checks of parameters, worded as scikit-learn words them."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fastkmeans._typing import Random
from fastkmeans.errors import InvalidParameterError

INTEGERS = (int, Integral)  # the abstract class alone takes five times as long to ask
DEVICES = re.compile(r"cpu|cuda(:\d+)?")
NO_DEFAULT = object()
_lender = threading.local()

if hasattr(os, "register_at_fork"):  # a fit on another thread may be drawing from NumPy's global generator
    os.register_at_fork(after_in_child=lambda: np.random.get_bit_generator().lock._at_fork_reinit())  # type: ignore[attr-defined]


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wording: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda value: self.accepts(value) or other.accepts(value), f"{self.wording} or {other.wording}")


def one_of(*options: str) -> Rule:
    listed = ", ".join(map(repr, options))
    return Rule(lambda value: isinstance(value, str) and value in options, f"a str among {{{listed}}}")


def integer(least: int) -> Rule:
    wording = f"an int in the range [{least}, inf)"
    return Rule(lambda value: isinstance(value, INTEGERS) and int(value) >= least, wording)


def is_array_like(value: Any) -> bool:
    if type(value) in (np.ndarray, str):
        return type(value) is not str
    sized = hasattr(value, "__len__") or hasattr(value, "shape") or hasattr(value, "__array__")
    return sized and not np.isscalar(value)


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "a bool")
COUNT = integer(1)
NON_NEGATIVE = Rule(
    lambda value: isinstance(value, (float, Real)) and 0 <= float(value) < np.inf, "a float in the range [0.0, inf)"
)
CALLABLE = Rule(callable, "a callable")
ARRAY = Rule(is_array_like, "an array-like")
SEED = Rule(lambda value: isinstance(value, INTEGERS) and 0 <= int(value) < 2**32, "an int in the range [0, 2**32 - 1]")

# A name means the same wherever it appears; an estimator overrides a rule only where it accepts less.
RULES = {
    "n_clusters": COUNT,
    "init": one_of("k-means++", "random") | CALLABLE | ARRAY,
    "n_init": one_of("auto") | COUNT,
    "max_iter": COUNT,
    "tol": NON_NEGATIVE,
    "verbose": integer(0) | BOOLEAN,
    "random_state": SEED | Rule(lambda value: isinstance(value, Random), "a RandomState, a Generator") | NONE,
    "copy_x": BOOLEAN,
    "algorithm": one_of("lloyd", "elkan"),
    "n_jobs": Rule(lambda value: isinstance(value, INTEGERS) and value != 0, "an int other than 0") | NONE,
    "effort": one_of("fast", "standard", "best"),
    "metric": one_of("euclidean", "cosine"),
    "device": Rule(lambda value: DEVICES.fullmatch(str(value)) is not None, "'cpu', 'cuda' or 'cuda:N'"),
    "memory_limit": integer(0) | NONE,
    "progress": BOOLEAN,
    "n_local_trials": COUNT | NONE,
    "return_n_iter": BOOLEAN,
}


def check_parameters(
    owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule] = RULES, defaults: Mapping[str, Any] | None = None
) -> None:
    """Check those of `values` that have a rule, and are not their `defaults`."""
    default = (defaults or {}).get
    for name, value in values.items():
        if value is not default(name, NO_DEFAULT) and name in rules and not rules[name].accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {rules[name].wording}. Got {value!r} instead."
            )


def make_random(random_state: int | Random | None) -> Random:
    return random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)


def borrow_random(random_state: int | Random | None) -> Random:
    """The same draws, valid until this thread borrows again. Making a RandomState takes a fifth of a tiny fit."""
    if not isinstance(random_state, int):
        return make_random(random_state)
    if not hasattr(_lender, "state"):
        _lender.state = np.random.RandomState()
    _lender.state.seed(random_state)
    return _lender.state
