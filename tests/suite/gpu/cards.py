"""Cards to plan for, as CUDA describes them, and whether a real one is here."""

from membench.errors import Unavailable
from membench.schema.units import GiB, KiB, MiB
from membench.suite.gpu.common.card import Card, find_card

H100 = Card("NVIDIA H100 80GB HBM3", 90, 132, 50 * MiB, 227 * KiB, 80 * GiB, 78 * GiB, 1980, 2619, 5120)
A100 = Card("NVIDIA A100-SXM4-40GB", 80, 108, 40 * MiB, 163 * KiB, 40 * GiB, 39 * GiB, 1410, 1215, 5120)
RTX_3060 = Card("NVIDIA GeForce RTX 3060", 86, 28, 3 * MiB, 99 * KiB, 12 * GiB, 2 * GiB, 1777, 7501, 192)
T4 = Card("Tesla T4", 75, 40, 4 * MiB, 64 * KiB, 15 * GiB, 14 * GiB, 1590, 5001, 256)


def why_no_card():
    try:
        find_card()
    except Unavailable as reason:
        return str(reason)
    return ""
