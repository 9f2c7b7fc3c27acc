"""Decodes the log of native/kernels/explain_trace.c into instructions, accesses and source lines."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from membench.lazy import np, pd

# A step costs 3 to 20 us. A window must be long enough to see a walk down a column come back to its top.
MOST_STEPS, WINDOW_STEPS, WINDOWS = 120_000, 24_000, 5
_REGISTERS = "R8 R9 R10 R11 R12 R13 R14 R15 RDI RSI RBP RBX RDX RAX RCX RSP".split()  # noqa: SIM905
STEP = [("registers", "i8", 16), ("ip", "i8"), ("code", "u1", 16), ("indices", "u1", 64)]
STEP += [("thread", "i4"), ("window", "i2"), ("after_subnormal", "i2")]
HEADER_BYTES = 1 << 18
LOG_BYTES = HEADER_BYTES + MOST_STEPS * 224  # the size of a STEP
_SPIN_STEPS = 17  # around a pause, taken for a loop that waits
_FLAGS, BRANCHES = -1, -2  # as registers: the flags, and what the conditional branches have decided


class Instruction(NamedTuple):
    name: str
    reads: Sequence[int]  # registers
    writes: Sequence[int]
    loads_by: Sequence[int]  # the registers in the address that it loads from


@dataclass(frozen=True)
class Trace:
    """A `stream` is one thread's steps in one window. `buffer` is "" for the kernel's own memory."""

    steps: pd.DataFrame  # in order within a stream: stream, window, thread, ip, subnormal
    accesses: pd.DataFrame  # the same for its `step`, with address, width, stores, buffer, offset
    instructions: Mapping[int, Instruction]  # by ip
    files: Sequence[tuple[int, int, str]]  # the start, end and path of each file's mappings

    def source_line(self, ip: int) -> str | None:
        """As FILE:LINE. Of inlined functions it prefers the innermost outside the system's headers."""
        path = next((path for start, end, path in self.files if start <= ip < end), None)
        if path is None or not shutil.which("addr2line"):
            return None
        base = min(start for start, _, other in self.files if other == path)
        said = subprocess.run(["addr2line", "-ie", path, hex(ip - base)], capture_output=True).stdout
        places = re.findall(r"^(.*):([1-9]\d*)", os.fsdecode(said), re.MULTILINE)
        places.sort(key=lambda place: place[0].startswith("/usr/"))
        return next((f"{os.path.basename(file)}:{line}" for file, line in places), None)


def read_trace(log: Any, buffers: Sequence[tuple[str, int, int]]) -> Trace | None:
    """`buffers` has each one's name, address and size. None if no step was logged."""
    logged = log[HEADER_BYTES:].view(STEP)[: log[:8].view("i8")[0]]
    maps = os.fsdecode(log[8:HEADER_BYTES].tobytes().partition(b"\0")[0])
    mappings = re.findall(r"^(\w+)-(\w+) .*? (/.*)$", maps, re.MULTILINE)
    files = [(int(start, 16), int(end, 16), path) for start, end, path in mappings]
    for start, end, path in files:
        if re.fullmatch(r"libmembench.so|membench-host", os.path.basename(path)):
            logged = logged[(logged["ip"] < start) | (logged["ip"] >= end)]
    steps = pd.DataFrame({name: logged[name] for name in ("window", "thread", "ip", "after_subnormal")})
    steps["stream"] = steps.groupby(["window", "thread"]).ngroup()
    steps["subnormal"] = steps.groupby("stream")["after_subnormal"].shift(-1) == 1
    pauses = pd.Series((logged["code"][:, :2] == (0xF3, 0x90)).all(axis=1))
    near_pause = pauses.groupby(steps["stream"]).transform(lambda s: s.rolling(_SPIN_STEPS, 1, True).max())
    steps = steps[near_pause == 0].sort_values("stream", kind="stable")
    if steps.empty:
        return None
    logged, steps = logged[steps.index], steps.reset_index(drop=True)

    instructions, found = {}, [np.empty((0, 4), "i8")]
    for ip, rows in steps.groupby("ip").indices.items():
        instructions[int(ip)], operands = _decode(logged[rows])  # type: ignore[call-overload]
        found += [np.column_stack(np.broadcast_arrays(rows, *operand)) for operand in operands]
    accesses = pd.DataFrame(np.concatenate(found), columns=["step", "address", "width", "stores"])
    accesses = accesses.sort_values("step", kind="stable", ignore_index=True).join(steps, on="step")
    accesses = accesses.assign(stores=accesses["stores"] == 1, buffer="", offset=accesses["address"])
    for name, address, size in buffers:
        inside = accesses["address"].between(address, address + size - 1)
        accesses.loc[inside, "buffer"] = name
        accesses.loc[inside, "offset"] -= address
    return Trace(steps, accesses, instructions, files)


def _decode(runs: Any) -> tuple[Instruction, list[tuple[Any, int, bool]]]:
    """From an instruction's logged steps: what it is, and each memory operand's addresses, width, storing."""
    import iced_x86 as x86

    decoded = x86.Decoder(64, runs["code"][0].tobytes(), ip=int(runs["ip"][0])).decode()
    info, access = x86.InstructionInfoFactory().info(decoded), x86.OpAccess
    reading, writing = (access.READ, access.COND_READ), (access.WRITE, access.COND_WRITE)
    whole, size = x86.RegisterExt.full_register, x86.RegisterExt.size
    values = {getattr(x86.Register, name): runs["registers"][:, at] for at, name in enumerate(_REGISTERS)}
    operands: list[tuple[Any, int, bool]] = []
    loads_by: list[int] = []
    for memory in info.used_memory():
        if memory.segment in (x86.Register.FS, x86.Register.GS):  # their bases are not logged
            continue
        width = x86.MemorySizeExt.size(memory.memory_size or decoded.memory_size) or 1
        indices = [values.get(whole(memory.index), 0)]
        if memory.vsib_size:  # a gather or scatter
            data = max(size(decoded.op0_register), size(decoded.op1_register))
            lanes = min(size(memory.index) // memory.vsib_size, data // width)
            indices = list(runs["indices"].copy().view(f"i{memory.vsib_size}").T[:lanes].astype("i8"))
        base = values.get(whole(memory.base), 0) + memory.displacement_i64
        operands += [(base + each * memory.scale, width, memory.access not in reading) for each in indices]
        loads_by += [whole(memory.base), whole(memory.index)] if memory.access not in writing else []
    used, branches = info.used_registers(), [BRANCHES] * decoded.is_jcc_short_or_near
    reads = [whole(each.register) for each in used if each.access not in writing] + branches
    writes = [whole(each.register) for each in used if each.access not in reading] + branches
    reads += [_FLAGS] * bool(decoded.rflags_read)
    writes += [_FLAGS] * bool(decoded.rflags_written)
    name = x86.Formatter(x86.FormatterSyntax.INTEL).format_mnemonic(decoded)
    return Instruction(name, reads, writes, loads_by), operands
