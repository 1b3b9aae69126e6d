"""Matplotlib, for the modules that draw. They are imported only when a plot is asked for."""

from typing import Any

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("Plots need matplotlib: install it, or the `plot` extra.") from error


def axes(ax: Any, **figure: Any) -> Any:
    """The given axes, or those of a new figure."""
    return pyplot.subplots(layout="constrained", **figure)[1] if ax is None else ax
