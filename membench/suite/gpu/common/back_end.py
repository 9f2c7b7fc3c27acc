"""What the three GPU experiments share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, cast

from membench.analysis.results import Results
from membench.declare.experiment import Effort, Experiment
from membench.declare.site import Point
from membench.declare.steps import Plan
from membench.engine.back_end import DeviceBackEnd, HostedExperiment, Producer
from membench.engine.request import Request
from membench.errors import BadInput
from membench.schema.units import format_size
from membench.suite.gpu.common.card import Card, find_card, require_card
from membench.suite.gpu.common.work import GpuPlan


def gpu_experiment(
    name: str, question: str, cases: Mapping[str, str], plan: Callable[[Point, Card], Plan], **rest: Any
) -> Experiment:
    def plan_on_card(point: Point) -> Plan:
        planned = plan(point, find_card())
        if planned.host_bytes > point.machine.memory_bytes:
            raise BadInput(
                f"a point needs {format_size(planned.host_bytes)} of host memory, and only "
                f"{format_size(point.machine.memory_bytes)} can be used: ask for a smaller size"
            )
        return planned

    return HostedExperiment(
        name,
        question,
        cases,
        plan_on_card,
        isas={},
        counters=(),
        effort=Effort(rounds=7, round_seconds=0.003, most_samples=5),
        requires=require_card,
        back_end=DeviceBackEnd(_open_producer),
        **rest,
    )


def _open_producer(request: Request) -> AbstractContextManager[Producer]:
    from membench.suite.gpu.common.producer import open_producer

    return open_producer(request.effort, [cast(GpuPlan, planned.plans[0]) for planned in request.points])


def has_gpu_samples(results: Results) -> bool:
    """A machine without a card gets no findings on one, not even unresolved ones."""
    return bool(results.samples.keys() & {"gpu-bandwidth", "gpu-latency", "gpu-tile-gemm"})
