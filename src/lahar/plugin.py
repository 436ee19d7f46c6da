"""All that a plugin needs, and all that the built-in plugins import. See docs/plugins.md."""

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape, State
from lahar.cluster.node import NodeFacts
from lahar.cluster.nodes import Amounts, Mask, Scores
from lahar.cluster.pod import request_of
from lahar.cluster.reason import counted
from lahar.cluster.shape import Assumed
from lahar.cluster.terms import HOSTNAME_LABEL, Spread
from lahar.objects import PodDisruptionBudget
from lahar.objects.duration import Duration, Period
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, MEMORY, PODS, describe_amount
from lahar.objects.resources import Resources, dominant_share
from lahar.objects.selectors import all_accept
from lahar.objects.volcano import ROOT_QUEUE, is_true
from lahar.scheduler.config.arguments import Key
from lahar.scheduler.contracts import (
    Claim,
    Depends,
    Filter,
    Ground,
    Minimum,
    Overview,
    Plugin,
    Reservations,
    Scorer,
    SortKey,
    Sweep,
    Vote,
)
from lahar.scheduler.scaling import scale

__all__ = [
    "CPU",
    "HOSTNAME_LABEL",
    "MEMORY",
    "PODS",
    "ROOT_QUEUE",
    "Amounts",
    "Assumed",
    "Claim",
    "Depends",
    "Duration",
    "Filter",
    "Ground",
    "Job",
    "Key",
    "Mask",
    "Minimum",
    "NodeFacts",
    "Nodes",
    "Overview",
    "Period",
    "Plugin",
    "Pod",
    "PodDisruptionBudget",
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
    "Sweep",
    "Taint",
    "Vote",
    "all_accept",
    "counted",
    "describe_amount",
    "dominant_share",
    "is_true",
    "request_of",
    "scale",
]
