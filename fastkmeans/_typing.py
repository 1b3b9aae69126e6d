"""Names for types that many modules use."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Random = np.random.RandomState | np.random.Generator
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
