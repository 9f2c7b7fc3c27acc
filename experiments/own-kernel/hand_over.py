"""A whole experiment of one's own. Run: membench experiments/own-kernel/hand_over.py"""

from membench.declare import Experiment, Phase, Plan, Threads, read, size_axis, write


def plan(point):
    message = point.buffer(point.size)
    produce = Phase({0: write(message, store=point.case)})
    consume = Phase({1: read(message)}, timed=True)
    return Plan([produce, consume])


EXPERIMENT = Experiment(
    name="hand-over",
    question="Does a consumer read a message faster if its producer streams it to memory?",
    cases={"plain": "written with ordinary stores", "stream": "written with non-temporal stores"},
    plan=plan,
    axes=[size_axis(default=[16 << 10, 256 << 10, 4 << 20], smoke=[16 << 10])],
    threads=Threads(least=2, most=2),
    baseline={"case": "plain"},
)
