"""What does a cold x cost y += 2 x? Run: membench experiments/own-kernel/saxpy.py"""

from pathlib import Path

import numpy as np

from membench import Operand, kernel_experiment

EXPERIMENT = kernel_experiment(
    Path(__file__).with_name("saxpy.c"),
    {"x": Operand(dtype="float32"), "y": Operand(dtype="float32", state="warm")},
    bytes=lambda n: n["x"] + 2 * n["y"],
    check=lambda before, after, n: np.allclose(after["y"], before["y"] + 2 * before["x"]),
)
