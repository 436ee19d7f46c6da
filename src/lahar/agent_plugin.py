"""The public names for plugins of the node agent. The built-in ones import nothing else. See docs/agent.md."""

from lahar.configurable.arguments import Key
from lahar.objects.duration import Duration
from lahar.objects.quantity import CPU, MEMORY, describe_amount
from lahar.pressure.contracts import Level, Offender, Percent, Plugin, Shortage, Threshold
from lahar.pressure.samples import Cpu, Disk, Memory, Pod, Sample, Space, Use

__all__ = [
    "CPU",
    "MEMORY",
    "Cpu",
    "Disk",
    "Duration",
    "Key",
    "Level",
    "Memory",
    "Offender",
    "Percent",
    "Plugin",
    "Pod",
    "Sample",
    "Shortage",
    "Space",
    "Threshold",
    "Use",
    "describe_amount",
]
