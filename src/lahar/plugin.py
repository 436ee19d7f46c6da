"""All that a plugin needs, and all that the built-in plugins import. See docs/plugins.md."""

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape, State
from lahar.cluster.node import NodeFacts
from lahar.cluster.nodes import Amounts, Mask, Scores
from lahar.cluster.reason import counted
from lahar.cluster.shape import Assumed
from lahar.cluster.terms import HOSTNAME_LABEL, Spread
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, MEMORY, PODS, describe_amount
from lahar.objects.resources import Resources, dominant_share
from lahar.scheduler.config.arguments import Key
from lahar.scheduler.contracts import Depends, Filter, Minimum, Overview, Plugin, Reservations, Scorer, SortKey, Vote
from lahar.scheduler.scaling import scale

__all__ = [
    "CPU",
    "HOSTNAME_LABEL",
    "MEMORY",
    "PODS",
    "Amounts",
    "Assumed",
    "Depends",
    "Filter",
    "Job",
    "Key",
    "Mask",
    "Minimum",
    "NodeFacts",
    "Nodes",
    "Overview",
    "Plugin",
    "Pod",
    "Queue",
    "Reason",
    "Reservations",
    "Resources",
    "Scorer",
    "Scores",
    "Shape",
    "SortKey",
    "Spread",
    "State",
    "Taint",
    "Vote",
    "counted",
    "describe_amount",
    "dominant_share",
    "scale",
]
