"""Plain allocations, copies and launches, all on one stream."""

import ctypes
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from membench.lazy import Array, np
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.sources import Source, compiled

HARNESS = Source("harness.cu")
u32, u64 = ctypes.c_uint32, ctypes.c_uint64  # a pointer is passed as u64
Launch = Callable[[], None]
_SCRUB_SHARE = 1 / 32  # of the rated bandwidth, at which freed memory is assumed to be cleared


class Device:
    """Memory is freed when `this_round` closes, which it may do again and again. Uploads outlast that."""

    def __init__(self, card: Card, lifetime: ExitStack) -> None:
        from cupy.cuda import Stream, driver, runtime

        self.card = card
        self._driver, self._runtime = driver, runtime
        # CuPy's cuBLAS calls go to its current stream, whatever the handle was told.
        self.stream: int = lifetime.enter_context(Stream()).ptr
        self._scrubbed_at = 0.0
        self.lifetime = lifetime
        self._modules: dict[Source, int] = {}
        self._uploads: dict[object, tuple[int, int]] = {}
        self._upload_owner = lifetime.enter_context(ExitStack())
        self.this_round = lifetime.enter_context(ExitStack())

    def uploaded(self, key: object, make: Callable[[], Array]) -> int:
        """A copy of a contiguous array, which later rounds find again until `make_room` drops it."""
        if key not in self._uploads:
            array = make()
            address = self._runtime.malloc(array.nbytes)
            self._upload_owner.callback(self._free, address, array.nbytes)
            self.copy(address, array.ctypes.data, array.nbytes)
            self.wait()
            self._uploads[key] = address, array.nbytes
        return self._uploads[key][0]

    def make_room(self, size: int) -> None:
        if size + sum(size for _, size in self._uploads.values()) > self.card.usable_bytes:
            self._uploads.clear()
            self._upload_owner.close()

    def allocate(self, size: int, filled_with: int | None = None) -> int:
        address: int = self._runtime.malloc(size)
        self.this_round.callback(self._free, address, size)
        if filled_with is not None:
            self.fill(address, filled_with, size)
        return address

    def allocate_host(self, size: int, pinned: bool) -> int:
        if pinned:
            address: int = self._runtime.hostAlloc(size, self._runtime.hostAllocDefault)
            self.this_round.callback(self._runtime.freeHost, address)
            return address
        array = np.empty(size, "uint8")
        self.this_round.callback(lambda _: self.wait(), array)  # keeps it until no copy can be using it
        return array.ctypes.data

    def fill(self, address: int, byte: int, size: int) -> None:
        self._runtime.memsetAsync(address, byte, size, self.stream)

    def copy(self, target: int, source: int, size: int) -> None:
        self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, self.stream)

    def download(self, address: int, count: int, dtype: str) -> Array:
        array = np.empty(count, dtype)
        self.copy(array.ctypes.data, address, array.nbytes)
        self.wait()
        return array

    def wait(self) -> None:
        self._runtime.streamSynchronize(self.stream)

    def settle(self) -> None:
        """Bandwidth is lower for a while after a large free, probably while the driver clears the memory."""
        time.sleep(max(0, self._scrubbed_at - time.monotonic()))

    def bind(
        self,
        source: Source,
        name: str,
        arguments: Sequence[Any],
        grid: tuple[int, int] = (1, 1),
        threads: int = 1,
        shared_bytes: int = 0,
    ) -> Launch:
        """A function that queues the kernel with what these ctypes arguments hold at the time."""
        driver = self._driver
        if source not in self._modules:
            self._modules[source] = driver.moduleLoadData(compiled(source, self.card.capability))
            self.lifetime.callback(driver.moduleUnload, self._modules[source])
        function = driver.moduleGetFunction(self._modules[source], name)
        if shared_bytes:
            setting = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes
        else:  # all of the SM's memory as L1
            setting = driver.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 0
        driver.funcSetAttribute(function, *setting)
        table = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))

        def launch(_alive: object = arguments) -> None:
            shape = (*grid, 1, threads, 1, 1)
            driver.launchKernel(function, *shape, shared_bytes, self.stream, ctypes.addressof(table), 0)

        return launch

    def run(self, source: Source, name: str, *arguments: Any) -> None:
        """Queues an untimed kernel that strides over its data with a grid that fills the card."""
        self.bind(source, name, arguments, (8 * self.card.multiprocessors, 1), 256)()

    def ask(self, source: Source, name: str, *arguments: Any, initial_byte: int = 0) -> int:
        """Runs a kernel whose last argument points to a 64-bit answer."""
        answer = self.allocate(8, initial_byte)
        self.run(source, name, *arguments, u64(answer))
        return int(self.download(answer, 1, "uint64")[0])

    def _free(self, address: int, size: int) -> None:
        self._runtime.free(address)
        seconds = size / (1e9 * self.card.rated_gb_per_s * _SCRUB_SHARE)
        self._scrubbed_at = max(self._scrubbed_at, time.monotonic()) + seconds
