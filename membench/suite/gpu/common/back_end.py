"""What the three GPU experiments share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from membench.analysis.finding import Finding, Rule
from membench.analysis.results import Results
from membench.declare import Effort, Experiment, Point
from membench.engine.back_end import BackEnd, HostedExperiment
from membench.errors import BadInput
from membench.schema.units import format_size
from membench.suite.gpu.common.card import Card, find_card, require_card
from membench.suite.gpu.common.producer import open_producer
from membench.suite.gpu.common.work import GpuPlan
from membench.suite.surveying import FEWEST_ROUNDS, Options, SurveyPart


class CardBackEnd(BackEnd):
    open = staticmethod(open_producer)


def gpu_experiment(
    name: str, question: str, cases: Mapping[str, str], plan: Callable[[Point, Card], GpuPlan], **rest: Any
) -> Experiment:
    def plan_on_card(point: Point) -> GpuPlan:
        card = find_card()
        planned = plan(point, card)
        for where, size, room in (
            ("on the card", planned.device_bytes, card.usable_bytes),
            ("of host memory", planned.host_bytes, point.machine.memory_bytes),
        ):
            if size > room:
                raise BadInput(
                    f"a point needs {format_size(size)} {where}, and {format_size(room)} can be used now: "
                    "ask for less, or end what else is using it"
                )
        place = {"cpu_model": card.name, "isa": card.isa, "threads": 1, "memory_bytes": planned.device_bytes}
        return replace(planned, columns={**place, **planned.columns})

    return HostedExperiment(
        name,
        question,
        cases,
        plan_on_card,
        isas={},
        counters=(),
        effort=Effort(rounds=7, round_seconds=0.003, most_samples=5),
        requires=require_card,
        back_end=CardBackEnd(),
        **rest,
    )


def gpu_survey(options: Options, rule: Rule, leads: bool = False) -> SurveyPart:
    def findings(results: Results) -> list[Finding]:
        """A machine without a card gets none, not even unresolved ones."""
        return rule(results) if any(name.startswith("gpu-") for name in results.samples) else []

    return SurveyPart([options | {"rounds": FEWEST_ROUNDS}], [findings], leads=leads)
