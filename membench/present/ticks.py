"""Ticks at chosen places, as many of them as have room for their labels."""

from __future__ import annotations

import math
from collections.abc import Mapping

from matplotlib import ticker
from matplotlib.axes import Axes

_CHARACTER_WIDTH = 0.64  # of a digit, in font sizes


def set_roomy_xticks(axes: Axes, labels: Mapping[float, str], size: float, rotation: float = 0) -> None:
    """`labels` are by place, from left to right."""
    axes.xaxis.set_major_locator(_RoomyLocator(axes, labels, size))
    axes.xaxis.set_major_formatter(lambda place, _: labels.get(place, ""))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.tick_params(axis="x", labelsize=size, labelrotation=rotation)


class _RoomyLocator(ticker.Locator):
    """It chooses while the figure is drawn, as only then is the panel's width known."""

    def __init__(self, axes: Axes, labels: Mapping[float, str], size: float) -> None:
        self._axes, self._labels, self._size = axes, labels, size

    def __call__(self) -> list[float]:
        if not self._labels:
            return []
        pixels = self._axes.get_xaxis_transform().transform([(place, 0) for place in self._labels])[:, 0]
        room = self._points_a_label() * self._axes.figure.dpi / 72
        kept, free_from = [], -math.inf
        for place, pixel in zip(self._labels, pixels, strict=True):
            if pixel >= free_from:
                kept.append(place)
                free_from = pixel + room
        return kept

    def _points_a_label(self) -> float:
        width = (max(map(len, self._labels.values())) + 1) * _CHARACTER_WIDTH
        slant = math.sin(math.radians(self._axes.xaxis.majorTicks[0].label1.get_rotation()))
        return self._size * (min(width, 1.4 / slant) if slant else width)
