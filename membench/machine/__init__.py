"""What a machine has and what this process may use of it, read from /sys and /proc."""

from membench.machine.model import Machine, read_machine
from membench.machine.topology import Cache, Cpu, Node

__all__ = ["Cache", "Cpu", "Machine", "Node", "read_machine"]
