"""What NVML sees of the card: its clocks, and whether they are being held down. It only reads."""

import math
from contextlib import ExitStack
from typing import Any

from membench.errors import Unavailable
from membench.suite.gpu.common.card import INSTALL

# NVML's reasons: software power cap, hardware slowdown, software and hardware thermal, power brake.
_THROTTLING = 0x04 | 0x08 | 0x20 | 0x40 | 0x80


class Monitor:
    """Containers and MIG slices refuse some queries; those give None or NaN."""

    def __init__(self, bus_id: str, lifetime: ExitStack) -> None:
        try:
            import pynvml
        except ImportError:
            raise Unavailable(f"nvidia-ml-py, which reads the card's clocks, is missing: {INSTALL}") from None
        self._nvml = pynvml
        self._refused: dict[str, str] = {}
        self._read("nvmlInit")
        lifetime.callback(self._read, "nvmlShutdown")
        self._handle = self._read("nvmlDeviceGetHandleByPciBusId", bus_id)

    def sm_mhz(self) -> float:
        return self._of_card("ClockInfo", self._nvml.NVML_CLOCK_SM) or math.nan

    def throttled(self) -> bool:
        return bool((self._of_card("CurrentClocksEventReasons") or 0) & _THROTTLING)

    def describe(self) -> dict[str, Any]:
        return {
            "driver": self._read("nvmlSystemGetDriverVersion"),
            "sm_mhz": self._of_card("ClockInfo", self._nvml.NVML_CLOCK_SM),
            "memory_mhz": self._of_card("ClockInfo", self._nvml.NVML_CLOCK_MEM),
            "power_limit_milliwatts": self._of_card("EnforcedPowerLimit"),
            "pcie_generation": self._of_card("CurrPcieLinkGeneration"),
            "pcie_lanes": self._of_card("CurrPcieLinkWidth"),
            "refused_by_nvml": self._refused,
        }

    def _of_card(self, what: str, *arguments: object) -> Any:
        return None if self._handle is None else self._read(f"nvmlDeviceGet{what}", self._handle, *arguments)

    def _read(self, function: str, *arguments: object) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError as error:
            self._refused[function] = str(error)
            return None
