"""Attributes that are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic

from fastkmeans._typing import Result


class lazy(Generic[Result]):
    """`functools.cached_property` without its lock, which Python 3.11 shares among all instances of a class."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._function.__name__] = self._function(instance)
        return value
