"""Puts a tile GEMM on the card: operands, the launch of our kernels or of cuBLAS, and the check."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from membench.errors import CheckFailed, MembenchError, Unavailable
from membench.lazy import Array
from membench.suite.gemm.common import matrices
from membench.suite.gemm.common.matrices import POISON_BYTE, RESULT_BYTES, Product
from membench.suite.gpu.common.card import DRIVER, INSTALL, Card
from membench.suite.gpu.common.device import HARNESS, Device, Launch, u32, u64
from membench.suite.gpu.common.storage import Storage
from membench.suite.gpu.common.tiling import Tiling
from membench.suite.gpu.common.work import GpuPlan, Work

_GUARD_BYTES = 1 << 16  # of poison after C
_CUDA_TYPES = {"fp32": 0, "fp16": 2, "int8": 3, "int32": 10, "bf16": 14}


class _Problem(ctypes.Structure):
    _fields_ = (
        *((name, u64) for name in ("a", "b", "c")),
        *((name, ctypes.c_int) for name in ("a_pitch", "b_pitch", "c_pitch", "m", "n", "k")),
        *((name, ctypes.c_int) for name in ("initial", "distance", "into_l1", "prefetch_c")),
    )


def plan_gemm(card: Card, tiling: Tiling, columns: dict[str, Any]) -> GpuPlan:
    tiling.require(card)
    if tiling.case == "cublas":
        _load_cublas()
    shape = tiling.m, tiling.n, tiling.k
    # Each operand has an original and a round's copy; the reference is twice the size of C.
    on_card = 2 * (tiling.a.size + tiling.b.size) + 3 * tiling.c.size + card.eviction_bytes
    return GpuPlan(
        stage=functools.partial(_stage, tiling),
        sources=[] if tiling.case == "cublas" else [tiling.source],
        device_bytes=on_card,
        host_bytes=matrices.product_bytes(tiling.dtype, *shape) + 3 * max(tiling.a.size, tiling.b.size),
        columns=columns,
    )


def _product(tiling: Tiling) -> Product:
    return matrices.random_product(tiling.dtype, tiling.m, tiling.n, tiling.k, blas_threads=None)


def _stage(tiling: Tiling, device: Device, _seed: int) -> Work:
    key = tiling.dtype, tiling.m, tiling.n, tiling.k

    def fresh_copy(name: str, storage: Storage, matrix: Callable[[], Array]) -> int:
        original = device.uploaded((key, name, storage), lambda: storage.pack(matrix()))
        address = device.allocate(storage.size)
        device.copy(address, original, storage.size)
        return address

    reference = device.uploaded(key, lambda: _product(tiling).reference)
    a = fresh_copy("A", tiling.a, lambda: _product(tiling).a)
    b = fresh_copy("B", tiling.b, lambda: _product(tiling).b.T)
    c = device.allocate(tiling.c.size + _GUARD_BYTES, POISON_BYTE)
    return Work(
        (_bind_cublas if tiling.case == "cublas" else _bind_kernel)(device, tiling, a, b, c),
        functools.partial(_check, device, tiling, reference, c),
        bytes=(tiling.m + tiling.n) * tiling.k * tiling.a.element_bytes + tiling.m * tiling.n * RESULT_BYTES,
        ops=2 * tiling.m * tiling.n * tiling.k,
        before=None if tiling.cold == "none" else _bind_eviction(device),
    )


def _bind_eviction(device: Device) -> Launch:
    size = device.card.eviction_bytes
    zeros = u64(device.allocate(size, filled_with=0))
    return lambda: device.run(HARNESS, "evict", zeros, u64(size // 16), zeros)


def _bind_kernel(device: Device, tiling: Tiling, a: int, b: int, c: int) -> Launch:
    pitches = tiling.a.pitch, tiling.b.pitch, tiling.c.pitch
    options = tiling.c_initial, tiling.distance, tiling.hint == "l1", tiling.prefetch_c == "yes"
    arguments: list[Any] = [_Problem(a, b, c, *pitches, tiling.m, tiling.n, tiling.k, *options)]
    if tiling.case == "warpgroup":
        for storage, address in ((tiling.a, a), (tiling.b, b)):
            box = (128, tiling.block_k) if storage.transposed else (tiling.k_bytes, 64)
            arguments.append(_tensor_map(storage, address, box))
        arguments.append(_tensor_map(tiling.c, c, (64, 32) if tiling.c.transposed else (128, 16)))
    grid = (tiling.blocks(device.card), 1)
    return device.bind(tiling.source, "gemm", arguments, grid, tiling.threads, tiling.shared_bytes)


def _tensor_map(storage: Storage, address: int, box: tuple[int, int]) -> ctypes.Array[ctypes.c_char]:
    """Describes a matrix of bytes to the copy engine, which moves boxes of (bytes, lines). CuPy cannot."""
    extent, pitch = (storage.line_bytes, storage.lines), storage.pitch
    if storage.pack_bytes:
        extent, pitch = (storage.pack_bytes, storage.lines * storage.rows), storage.pack_bytes
    memory = ctypes.create_string_buffer(256)
    tensor_map = (ctypes.c_char * 128).from_buffer(memory, -ctypes.addressof(memory) % 128)
    of_bytes, rank, not_interleaved, promote_to_128_bytes, fill_with_zeros = 0, 2, 0, 2, 0
    swizzle = {64: 2, 128: 3}[box[0]]
    shape = (u64 * 2)(*extent), (u64 * 1)(pitch), (u32 * 2)(*box), (u32 * 2)(1, 1)
    modes = not_interleaved, swizzle, promote_to_128_bytes, fill_with_zeros
    encode = ctypes.CDLL(DRIVER).cuTensorMapEncodeTiled
    if status := encode(tensor_map, of_bytes, rank, u64(address), *shape, *modes):
        raise MembenchError(f"the driver refused a tensor map (error {status}): leave out the case warpgroup")
    return tensor_map


def _load_cublas() -> Any:
    try:
        from cupy_backends.cuda.libs import cublas
    except ImportError:
        raise Unavailable(f"CuPy finds no cuBLAS: {INSTALL}") from None
    return cublas


def _bind_cublas(device: Device, tiling: Tiling, a: int, b: int, c: int) -> Launch:
    cublas = _load_cublas()
    handle = cublas.create()
    device.this_round.callback(cublas.destroy, handle)
    integers = tiling.dtype == "int8"
    one, zero = ((ctypes.c_int32 if integers else ctypes.c_float)(value) for value in (1, 0))
    # cuBLAS writes column-major, so a row-major C is the product of B and A transposed.
    (left, left_at), (right, right_at) = [(tiling.a, a), (tiling.b, b)][:: 1 if tiling.c.transposed else -1]
    kind = _CUDA_TYPES[tiling.dtype]

    def launch() -> None:
        try:
            cublas.gemmEx(
                *(handle, int(not left.transposed), int(right.transposed), left.rows, right.rows, tiling.k),
                *(ctypes.addressof(one), left_at, kind, left.pitch // left.element_bytes),
                *(right_at, kind, right.pitch // right.element_bytes, ctypes.addressof(zero)),
                *(c, _CUDA_TYPES["int32" if integers else "fp32"], tiling.c.pitch // RESULT_BYTES),
                cublas.CUBLAS_COMPUTE_32I if integers else cublas.CUBLAS_COMPUTE_32F,
                cublas.CUBLAS_GEMM_DEFAULT,
            )
        except cublas.CUBLASError as error:
            raise Unavailable(f"cuBLAS cannot do this product ({error}): leave out the case cublas") from None

    return launch


def _check(device: Device, tiling: Tiling, reference: int, c: int) -> None:
    """The card counts the wrong elements; C comes to the host only to name the first."""
    storage, integers = tiling.c, tiling.dtype == "int8"
    initial = 0 if tiling.case == "cublas" else tiling.c_initial
    pitch, words = storage.pitch // RESULT_BYTES, storage.size // RESULT_BYTES
    steps = (1, pitch) if storage.transposed else (pitch, 1)
    bounds = initial, matrices.tolerance(tiling.dtype, tiling.k, initial, truncating=True)
    compared = u64(c), *map(u64, steps), u32(integers), u64(reference), u64(tiling.m), u64(tiling.n)
    if device.ask(HARNESS, "count_wrong_sums", *compared, *map(ctypes.c_double, bounds)):
        result = storage.view(device.download(c, words, matrices.result_type(tiling.dtype)))
        _product(tiling).check(result, tiling.case, initial, truncating=True)
        raise CheckFailed(f"{tiling.case} is wrong when checked on the card, though not on the host")
    extent = words + _GUARD_BYTES // RESULT_BYTES, storage.lines, storage.line_bytes // RESULT_BYTES, pitch
    poison = u32(POISON_BYTE * 0x01010101)
    if stray := device.ask(HARNESS, "count_stray_words", u64(c), *map(u64, extent), poison):
        raise CheckFailed(f"{tiling.case} is wrong: it wrote {stray} words outside C")
