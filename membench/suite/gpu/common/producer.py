"""The one timing loop of the GPU experiments. It gives the same rows as the engine."""

import dataclasses
import secrets
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from membench.declare import Effort, Plan, Point
from membench.engine.planned import Rows
from membench.engine.request import Request
from membench.errors import MembenchError, Unavailable
from membench.lazy import np
from membench.schema.warnings import warning_text
from membench.suite.gpu.common.card import find_card
from membench.suite.gpu.common.device import HARNESS, Device, u64
from membench.suite.gpu.common.monitor import Monitor
from membench.suite.gpu.common.sources import compile_all, nvrtc_version
from membench.suite.gpu.common.work import GpuPlan, Work

_FLOOR_RATIO = 10  # a sample this close to an empty launch is near the clock's floor
_WAKE_UP_NS = 100_000_000  # an idle card runs at a fraction of its clock
_LEAST_HOLD_NS, _MOST_HOLD_NS = 50_000, 2_000_000
_OUT_OF_MEMORY = 2  # in the runtime and the driver alike


@contextmanager
def open_producer(request: Request) -> Iterator["GpuProducer"]:
    card = find_card()
    plans = (cast(GpuPlan, point.plans[0]) for point in request.points)
    compile_all((source for plan in plans for source in plan.sources), card.capability)
    from cupy.cuda import driver, runtime

    try:
        with ExitStack() as lifetime:
            monitor = Monitor(runtime.deviceGetPCIBusId(runtime.getDevice()), lifetime)
            yield GpuProducer(Device(card, lifetime), monitor, request.effort)
    except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
        if error.status == _OUT_OF_MEMORY:
            raise Unavailable("CUDA ran out of memory: ask for less, or end what else uses it") from None
        raise MembenchError(f"CUDA failed ({error}): check the card with nvidia-smi") from None


class GpuProducer:
    def __init__(self, device: Device, monitor: Monitor, effort: Effort) -> None:
        import cupy

        self.device, self._monitor, self._effort = device, monitor, effort
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        self._created_ns = time.perf_counter_ns()
        self._start, self._stop = self._runtime.eventCreate(), self._runtime.eventCreate()
        for event in (self._start, self._stop):
            device.lifetime.callback(self._runtime.eventDestroy, event)
        self._hold_ns = u64(_LEAST_HOLD_NS)
        self._hold = device.bind(HARNESS, "hold", [self._hold_ns])
        # What the events show for an empty kernel, once the card is awake. It is never subtracted.
        device.bind(HARNESS, "hold", [u64(_WAKE_UP_NS)])()
        empty = Work(device.bind(HARNESS, "nothing", []), check=device.wait)
        self._floor_ns = statistics.median(self._sample(empty)["time_ns"] for _ in range(15))

    def measure(self, point: Point, plans: Sequence[Plan], round_id: int) -> list[Rows]:
        plan = cast(GpuPlan, plans[0])
        self.device.make_room(plan.device_bytes)
        with self.device.this_round:
            work = plan.stage(self.device, secrets.randbits(32))
            samples = self._take_samples(work)
            sm_mhz, throttled = self._monitor.sm_mhz(), self._monitor.throttled()
            work.check()
        rows: Rows = {column: np.array([sample[column] for sample in samples]) for column in samples[0]}
        is_short = not work.own_timing and rows["time_ns"] < _FLOOR_RATIO * self._floor_ns
        seen = {"preempted": rows.pop("late"), "throttled": throttled, "near-clock-floor": is_short}
        rows["warnings"] = warning_text(seen, len(samples))
        if work.rated_gb_per_s:
            rows["share_of_rated"] = work.bytes / rows["time_ns"] / work.rated_gb_per_s
        return [{"thread": 0, "cpu": -1, "bytes": work.bytes, "ops": work.ops, "sm_mhz": sm_mhz, **rows}]

    def describe(self) -> dict[str, Any]:
        card = self.device.card
        software = {
            "cupy": self._cupy.__version__,
            "nvrtc": nvrtc_version(),
            "cuda_driver_api": self._runtime.driverGetVersion(),
            "cuda_runtime": self._runtime.runtimeGetVersion(),
        }
        described = dataclasses.asdict(card) | {"rated_gb_per_s": card.rated_gb_per_s}
        return {"card": described | self._monitor.describe() | software, "floor_ns": self._floor_ns}

    def _take_samples(self, work: Work) -> list[dict[str, Any]]:
        self.device.settle()
        self._sample(work)  # loads the code, warms the caches, and shows how long the host needs
        deadline = time.perf_counter() + self._effort.round_seconds
        samples = [self._sample(work)]
        while len(samples) < self._effort.most_samples and time.perf_counter() < deadline:
            samples.append(self._sample(work))
        return samples

    def _sample(self, work: Work) -> dict[str, Any]:
        runtime, stream = self._runtime, self.device.stream
        start_ns = time.perf_counter_ns()
        if not work.blocks_host:
            self._hold()
        if work.before:
            work.before()
        runtime.eventRecord(self._start, stream)
        work.launch()
        runtime.eventRecord(self._stop, stream)
        # Had the card reached the first event by now, it may have waited for the host between the two.
        late = runtime.eventQuery(self._start) == 0 and not (work.blocks_host or work.own_timing)
        queueing_ns = time.perf_counter_ns() - start_ns
        self._hold_ns.value = min(_LEAST_HOLD_NS + 2 * queueing_ns, _MOST_HOLD_NS)
        runtime.eventSynchronize(self._stop)
        sample = {"time_ns": round(1e6 * runtime.eventElapsedTime(self._start, self._stop))}
        sample |= work.own_timing() if work.own_timing else {}
        if sample["time_ns"] <= 0:
            raise MembenchError("the card's clock did not advance during a sample: check it with nvidia-smi")
        return {"start_ns": start_ns - self._created_ns, "late": late, **sample}
