"""What the three GPU experiments share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from membench.engine.experiment import Effort, Experiment, Producer
from membench.engine.site import Point
from membench.engine.steps import Plan
from membench.errors import BadInput
from membench.gpu.card import Card, find_card, require_card
from membench.units import format_size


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

    return Experiment(
        name,
        question,
        cases,
        plan_on_card,
        isas={},
        counters=(),
        effort=Effort(rounds=7, round_seconds=0.003, most_samples=5),
        requires=require_card,
        producer=_open_producer,
        **rest,
    )


def _open_producer(effort: Effort) -> AbstractContextManager[Producer]:
    from membench.gpu.producer import open_producer

    return open_producer(effort)
