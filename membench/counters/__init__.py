"""Performance counters through perf_event_open: one group for each measuring thread."""

from membench.counters.names import is_counter_name, watchpoint
from membench.counters.plan import CounterPlan, plan_counters, pmu_held_open

__all__ = ["CounterPlan", "is_counter_name", "plan_counters", "pmu_held_open", "watchpoint"]
