"""numpy and pandas, imported on first use, so that `membench --help` does not wait for them; and the
names of their types and of matplotlib's, for annotations alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Array", "ArrayLike", "Axes", "Figure", "np", "pd"]


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike, NDArray

    Array = NDArray[Any]
else:
    Array = ArrayLike = Axes = Figure = Any
    np, pd = _Module("numpy"), _Module("pandas")
