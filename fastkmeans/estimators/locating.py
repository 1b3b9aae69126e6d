"""The search, in the user's own X, for the value that made a distance NaN or infinite."""

from collections.abc import Iterator
from typing import Any

from fastkmeans.data.numeric import column_names
from fastkmeans.errors import TOO_LARGE, BadValue, NotFiniteError, first_bad_value
from fastkmeans.estimators.inputs import is_lazy, to_host

SEARCHED_VALUES = 2**20


def _bad_values(rows: Any) -> Iterator[BadValue | None]:
    if is_lazy(rows):
        from fastkmeans.dask.chunks import first_bad_values

        yield from first_bad_values(rows)
    elif hasattr(rows, "indptr"):
        yield first_bad_value(rows)
    else:
        step = max(1, SEARCHED_VALUES // rows.shape[1])
        for start in range(0, rows.shape[0], step):
            yield first_bad_value(to_host(rows[start : start + step]), start)


class locating:
    """A context in which a `NotFiniteError` gets its cause. `rows` are X as `check_rows` returned it."""

    def __init__(self, rows: Any, X: Any) -> None:
        self._rows, self._X = rows, X

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NotFiniteError):
            found = next(filter(None, _bad_values(self._rows)), None)
            raise found.error(column_names(self._X)) if found else NotFiniteError(TOO_LARGE) from None
