"""The card that GPU experiments run on: CUDA's current device."""

import ctypes
import functools
import importlib.util
from dataclasses import dataclass

from membench.errors import Unavailable
from membench.machine import Machine

DRIVER = "libcuda.so.1"
INSTALL = "install the 'gpu' extra (pip install '.[gpu]' in the checkout)"
_NO_GPU = "there is no usable NVIDIA GPU"
_BEYOND_L2_RATIO = 8
_EVICTION_TO_L2_RATIO = 4
_USABLE_SHARE = 0.9  # of free memory; the rest is for code, cuBLAS and rounding


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # 90 for sm_90
    multiprocessors: int
    l2_bytes: int
    shared_bytes: int  # the most that one block may have
    memory_bytes: int
    free_bytes: int
    rated_sm_mhz: float
    rated_memory_mhz: float
    memory_bus_bits: int

    @property
    def isa(self) -> str:
        return f"sm_{self.capability}"

    @property
    def rated_gb_per_s(self) -> float:
        """Two transfers per memory clock, across the whole bus."""
        return 2 * self.rated_memory_mhz * self.memory_bus_bits / 8 / 1000

    @property
    def beyond_l2(self) -> int:
        """The size from which a working set counts as being in device memory."""
        return _BEYOND_L2_RATIO * self.l2_bytes

    @property
    def eviction_bytes(self) -> int:
        return _EVICTION_TO_L2_RATIO * self.l2_bytes

    @property
    def usable_bytes(self) -> int:
        return int(_USABLE_SHARE * self.free_bytes)


def require_card(_: Machine) -> None:
    """Called before each run, which is then planned from the memory that is free now."""
    find_card.cache_clear()
    find_card()


@functools.cache
def find_card() -> Card:
    if importlib.util.find_spec("cupy") is None:
        raise Unavailable(f"CuPy is not installed: {INSTALL}")
    try:
        ctypes.CDLL(DRIVER)  # before CuPy, which takes a second to import
    except OSError:
        raise Unavailable(f"{_NO_GPU}: {DRIVER} is missing, so install the driver") from None
    try:
        from cupy.cuda import runtime
    except ImportError as error:
        cause = next((line for line in str(error).splitlines() if any(map(str.isalpha, line))), "")
        raise Unavailable(f"CuPy does not load ({cause}): {INSTALL}") from None
    try:
        device = runtime.getDevice()
        free, total = runtime.memGetInfo()
    except runtime.CUDARuntimeError as error:
        raise Unavailable(f"{_NO_GPU} ({error}): check nvidia-smi and CUDA_VISIBLE_DEVICES") from None

    def attribute(name: str) -> int:
        return int(runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), device))

    properties = runtime.getDeviceProperties(device)
    return Card(
        name=properties["name"].decode(),
        capability=10 * properties["major"] + properties["minor"],
        multiprocessors=attribute("MultiProcessorCount"),
        l2_bytes=attribute("L2CacheSize"),
        shared_bytes=attribute("MaxSharedMemoryPerBlockOptin"),
        memory_bytes=total,
        free_bytes=free,
        rated_sm_mhz=attribute("ClockRate") / 1000,
        rated_memory_mhz=attribute("MemoryClockRate") / 1000,
        memory_bus_bits=attribute("GlobalMemoryBusWidth"),
    )
