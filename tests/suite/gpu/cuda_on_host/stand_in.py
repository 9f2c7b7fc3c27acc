"""The parts of CuPy, cuBLAS and NVML that membench calls, with the kernels run on the host."""

import contextlib
import ctypes
import importlib.machinery
import sys
import types
from collections import deque
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from cuda_on_host.compiler import CompileError
from membench.suite.gpu.common import card, gemm, sources

NAME = "CUDA on the host"
MEMORY_BYTES = 1 << 28
ATTRIBUTES = {
    "cudaDevAttrMultiProcessorCount": 2,
    "cudaDevAttrL2CacheSize": 64 << 10,
    "cudaDevAttrMaxSharedMemoryPerBlockOptin": 227 << 10,
    "cudaDevAttrClockRate": 4000,  # in kHz. Slow clocks keep the samples small
    "cudaDevAttrMemoryClockRate": 625_000,
    "cudaDevAttrGlobalMemoryBusWidth": 8,
}
_INVALID_VALUE, _OUT_OF_MEMORY, _NOT_READY, _LAUNCH_FAILED = 1, 2, 600, 719
_SHARED_BYTES_UNASKED = 48 << 10
u32, u64 = ctypes.c_uint32, ctypes.c_uint64


class CudaError(Exception):
    def __init__(self, status, what):
        super().__init__(what)
        self.status = status


class Runtime:
    """cupy.cuda.runtime. The one stream runs only when the host waits for it."""

    CUDARuntimeError = CudaError
    hostAllocDefault, memcpyDefault = 0, 4

    def __init__(self, library):
        self._library = library
        self._library.allocate.restype, self._library.is_allocated.restype = u64, ctypes.c_bool
        self._library.run_grid.restype = ctypes.c_char_p
        self._clock = u64.in_dll(library, "clock_ns")
        self._queue = deque()
        self._allocated, self._pinned = {}, {}

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return name
        raise AttributeError(name)

    def getDevice(self):
        return 0

    def getDeviceProperties(self, device):
        return {"name": NAME.encode(), "major": 9, "minor": 0}

    def deviceGetAttribute(self, attribute, device):
        return ATTRIBUTES[attribute]

    def deviceGetPCIBusId(self, device):
        return "0000:00:00.0"

    def driverGetVersion(self):
        return 13000

    runtimeGetVersion = driverGetVersion

    def memGetInfo(self):
        return MEMORY_BYTES - sum(self._allocated.values()), MEMORY_BYTES

    def malloc(self, size):
        if size > self.memGetInfo()[0]:
            raise CudaError(_OUT_OF_MEMORY, "out of memory")
        address = self._library.allocate(u64(size))
        self._allocated[address] = size
        return address

    def free(self, address):
        self.streamSynchronize(0)
        del self._allocated[address]
        self._library.release(u64(address))

    def hostAlloc(self, size, flags):
        memory = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def freeHost(self, address):
        self.streamSynchronize(0)
        del self._pinned[address]

    def memsetAsync(self, address, byte, size, stream):
        if not self._is_on_card(address, size):
            raise CudaError(_INVALID_VALUE, "a memset outside the card's memory")
        self._enqueue(lambda: ctypes.memset(address, byte, size))

    def memcpyAsync(self, target, source, size, kind, stream):
        on_host = [address for address in (target, source) if not self._is_on_card(address, size)]
        if len(on_host) == 2:
            raise CudaError(_INVALID_VALUE, "a copy outside the card's memory")
        self._enqueue(lambda: ctypes.memmove(target, source, size), size * (2 - len(on_host)))
        if on_host and on_host[0] not in self._pinned:
            self.streamSynchronize(stream)

    def streamSynchronize(self, stream):
        while self._queue:
            self._queue.popleft()()

    def eventCreate(self):
        return SimpleNamespace(ns=None)

    def eventDestroy(self, event):
        del event.ns

    def eventRecord(self, event, stream):
        event.ns = None
        self._enqueue(lambda: setattr(event, "ns", self._clock.value))

    def eventQuery(self, event):
        return _NOT_READY if event.ns is None else 0

    def eventSynchronize(self, event):
        while event.ns is None:
            self._queue.popleft()()

    def eventElapsedTime(self, start, stop):
        return (stop.ns - start.ns) / 1e6

    def _is_on_card(self, address, size):
        return self._library.is_allocated(u64(address), u64(size))

    def _enqueue(self, work, takes_ns=0):
        def run():
            work()
            self._clock.value += takes_ns

        self._queue.append(run)


class Driver:
    """cupy.cuda.driver. A module's image is the path of its library."""

    CUDADriverError = CudaError
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 8, 9

    def __init__(self, runtime):
        self._runtime = runtime
        self._most_shared_bytes = {}

    def moduleLoadData(self, image):
        return ctypes.CDLL(image.decode())

    def moduleUnload(self, module):
        self._runtime.streamSynchronize(0)

    def moduleGetFunction(self, module, name):
        function = getattr(module, f"bind_{name}")
        function.restype = u64
        return function

    def funcSetAttribute(self, function, attribute, value):
        if attribute == self.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            if value > ATTRIBUTES["cudaDevAttrMaxSharedMemoryPerBlockOptin"]:
                raise CudaError(_INVALID_VALUE, "more shared memory than a block can have")
            self._most_shared_bytes[id(function)] = value

    def launchKernel(self, function, x, y, z, threads, threads_y, threads_z, shared, stream, table, extra):
        assert z == threads_y == threads_z == 1 and not extra, "this has no model"
        most_shared = self._most_shared_bytes.get(id(function), _SHARED_BYTES_UNASKED)
        if not (x > 0 and 0 < y < 1 << 16 and 0 < threads <= 1024 and shared <= most_shared):
            raise CudaError(_INVALID_VALUE, "an invalid launch")
        launch = u64(function(u64(table)))

        def run():
            if failure := self._runtime._library.run_grid(launch, *map(u32, (x, y, threads, shared))):
                raise CudaError(_LAUNCH_FAILED, failure.decode())

        self._runtime._enqueue(run)


class Stream:
    ptr = 1

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


class Nvrtc:
    NVRTCError = CompileError

    def __init__(self, compiler):
        self._compiler = compiler

    def getVersion(self):
        return 13, 0

    def getSupportedArchs(self):
        return (90,)

    def createProgram(self, source, name, headers, include_names):
        return SimpleNamespace(source=source, log="")

    def compileProgram(self, program, options):
        try:
            program.library = self._compiler.build(program.source, options)
        except CompileError as error:
            program.log = str(error)
            raise

    def getCUBIN(self, program):
        return bytes(program.library)

    def getProgramLog(self, program):
        return program.log

    def destroyProgram(self, program):
        pass


class Cublas:
    CUBLASError = CudaError
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT = 68, 72, -1

    def __init__(self, runtime):
        self._runtime = runtime

    def create(self):
        return 1

    def destroy(self, handle):
        pass

    def gemmEx(self, handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
        """C = alpha op(A) op(B), where each matrix is an address, a type and a leading dimension."""
        a, b, beta, c, (compute, _) = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10:]
        scalar = {self.CUBLAS_COMPUTE_32F: ctypes.c_float, self.CUBLAS_COMPUTE_32I: ctypes.c_int32}[compute]
        scale = scalar.from_address(alpha).value
        assert scalar.from_address(beta).value == 0, "this has no model"
        left = self._matrix(*a, k, m).T if transpose_a else self._matrix(*a, m, k)
        right = self._matrix(*b, n, k).T if transpose_b else self._matrix(*b, k, n)
        result = self._matrix(*c, m, n)

        def multiply():
            result[:] = scale * left.astype(float) @ right.astype(float)

        self._runtime._enqueue(multiply, 2 * m * n * k)

    def _matrix(self, address, kind, leading, rows, columns):
        """A column-major view."""
        dtype = np.dtype({0: "float32", 2: "float16", 3: "int8", 10: "int32", 14: ml_dtypes.bfloat16}[kind])
        size = ((columns - 1) * leading + rows) * dtype.itemsize
        if leading < rows or not self._runtime._is_on_card(address, size):
            raise CudaError(_INVALID_VALUE, "CUBLAS_STATUS_INVALID_VALUE")
        memory = (ctypes.c_char * size).from_address(address)
        return np.ndarray((rows, columns), dtype, memory, strides=(dtype.itemsize, leading * dtype.itemsize))


class Nvml:
    """As in a container, where some queries are refused."""

    class NVMLError(Exception):
        pass

    NVML_CLOCK_SM, NVML_CLOCK_MEM = 1, 2

    def nvmlInit(self):
        pass

    nvmlShutdown = nvmlInit

    def nvmlSystemGetDriverVersion(self):
        return "none"

    def nvmlDeviceGetHandleByPciBusId(self, bus_id):
        return 1

    def nvmlDeviceGetClockInfo(self, handle, clock):
        return {self.NVML_CLOCK_SM: 4, self.NVML_CLOCK_MEM: 625}[clock]

    def nvmlDeviceGetCurrentClocksEventReasons(self, handle):
        return 0x01  # idle

    def nvmlDeviceGetEnforcedPowerLimit(self, handle):
        raise self.NVMLError("Not Supported")

    nvmlDeviceGetCurrPcieLinkGeneration = nvmlDeviceGetCurrPcieLinkWidth = nvmlDeviceGetEnforcedPowerLimit


def modules(compiler):
    """By name, what to put into sys.modules."""
    runtime = Runtime(ctypes.CDLL(compiler.runtime))
    cuda = _module("cupy.cuda", runtime=runtime, driver=Driver(runtime), Stream=Stream)
    libraries = _module("cupy_backends.cuda.libs", nvrtc=Nvrtc(compiler), cublas=Cublas(runtime))
    cupy = _module("cupy", cuda=cuda, __version__="stand-in")
    return {"cupy": cupy, "cupy.cuda": cuda, "cupy_backends.cuda.libs": libraries, "pynvml": Nvml()}


def _module(name, **contents):
    module = types.ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
    return module


@contextlib.contextmanager
def installed(compiler):
    """Inside the block, membench finds this stand-in in place of CuPy and the driver."""

    def forget():
        for cached in (card.find_card, sources.compiled, sources.load_nvrtc):
            cached.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules(compiler).items():
            patch.setitem(sys.modules, name, module)
        patch.setattr(card, "DRIVER", str(compiler.runtime))
        patch.setattr(gemm, "DRIVER", str(compiler.runtime))
        forget()
        try:
            yield
        finally:
            forget()
