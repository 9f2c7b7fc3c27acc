"""Fixtures that many test files use."""

import ctypes
import mmap
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import membench
from membench.declare.kernels import kernel_address
from membench.engine.cpu.siblings import CpuDistance
from membench.machine import read_machine
from membench.machine.topology import Cache, Cpu, Node
from membench.schema.isas import VECTOR_ISAS
from membench.schema.units import GiB, KiB, MiB

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def machine():
    return read_machine()


@pytest.fixture(scope="session")
def two_cpus(machine):
    if machine.usable_cpu_count < 2:
        pytest.skip("needs two CPUs")
    return list(machine.choose_cpus(2))


@pytest.fixture(
    scope="session",
    params=[name for name, needs in VECTOR_ISAS.items() if read_machine().features.issuperset(needs)],
)
def isa(request):
    """Each vector instruction set that this CPU runs."""
    return request.param


@pytest.fixture(scope="session")
def larger_machine(machine):
    """larger_machine(8): a machine to plan on, with that many cores, private 1 MiB L2s and one L3."""

    def build(cores, **changes):
        ids = tuple(range(cores))
        private = [Cache(level, size, 64, (cpu,)) for cpu in ids for level, size in ((1, 32 * KiB), (2, MiB))]
        described = {
            "live": False,
            "cpus": tuple(Cpu(cpu, cpu, 0, 0) for cpu in ids),
            "caches": (*private, Cache(3, 32 * MiB, 64, ids)),
            "nodes": (Node(0, ids, 256 * GiB),),
            "allowed_cpus": ids,
            "allowed_nodes": (0,),
            "cpu_quota": None,
            "memory_bytes": 256 * GiB,
            "page_bytes": 4 * KiB,
            "huge_page_bytes": 2 * MiB,
        }
        return replace(machine, **described | changes)

    return build


@pytest.fixture(scope="session")
def program():
    """The command and environment that start this copy of membench from any folder."""
    home = str(Path(membench.__file__).parent.parent)
    return [sys.executable, "-m", "membench"], os.environ | {"PYTHONPATH": home}


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """cli("list", ...): runs the command line in this process, in an empty folder."""
    from membench.cli import exit_status

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["membench", *map(str, arguments)])
        capfd.readouterr()
        try:
            status = exit_status(sys.argv[1:])
        except SystemExit as stop:
            status = stop.code
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return run


@pytest.fixture
def nothing_disturbs(monkeypatch):
    """Blinds the witness, so that every round counts however busy the host is and wherever the CPUs lie."""
    monkeypatch.setattr("membench.engine.cpu.siblings.SiblingProbe.locate", lambda *_: CpuDistance())
    monkeypatch.setattr("membench.engine.cpu.evidence._MOST_SKEW", np.inf)
    monkeypatch.setattr("membench.machine.Machine.throttle_count", lambda *_: 0)
    monkeypatch.setattr("membench.engine.cpu.turns._LEAST_OCCASIONAL_NS", np.inf)  # a stall passes for it
    monkeypatch.setattr("membench.engine.cpu.pacing.WaitBudget.seconds", 0.0)
    monkeypatch.setattr("membench.engine.cpu.witness.Watch._least_width", lambda *_: 0)
    monkeypatch.setattr(
        "membench.engine.cpu.evidence.Evidence._saw", lambda self, *_: self.recording.readings["ghz"][0] < 0
    )


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr("membench.present.report_blocks.Block.draw", lambda *_: None)


class _Arguments(ctypes.Structure):
    _fields_ = (("p", ctypes.c_void_p * 8), ("n", ctypes.c_int64 * 16), ("cancel", ctypes.c_void_p))


@pytest.fixture(scope="session")
def call_kernel():
    """call_kernel("read", "avx2", [array], [size]): one call on this thread; returns the kernel's result."""

    def call(name, isa, arrays, integers):
        never = ctypes.c_int32(0)
        pointers = tuple(array.ctypes.data for array in arrays)
        arguments = _Arguments(pointers, tuple(integers), ctypes.addressof(never))
        kernel = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(kernel_address(name, isa))
        return kernel(ctypes.addressof(arguments))

    return call


@pytest.fixture(scope="session")
def guarded():
    """guarded(pages): random bytes between two pages that fault on any access."""

    def allocate(pages):
        memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        for guard in (memory, memory[-mmap.PAGESIZE :]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), mmap.PAGESIZE, 0) == 0
        inside = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
        inside[:] = np.random.default_rng(pages).integers(0, 256, len(inside), np.uint8)
        return inside

    return allocate
