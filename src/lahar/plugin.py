"""All that a plugin needs. These names are public, as are the members of theirs that docs/plugins.md lists."""

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape, State
from lahar.cluster.node_view import NodeView as Node
from lahar.cluster.nodes import Amounts, Mask, Scores
from lahar.cluster.pod import request_of
from lahar.configurable.arguments import Key
from lahar.framework.action import Action, Cycle
from lahar.framework.answers import Ground, Minimum, SortKey, Vote
from lahar.framework.plugin import Plugin
from lahar.framework.rules import Depends, Filter, Scorer, scale
from lahar.framework.views import Claim, Commitments, Overview, Sweep
from lahar.objects.duration import Duration, Period
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, MEMORY, PODS, describe_amount
from lahar.objects.resources import Resources, dominant_share

__all__ = [
    "CPU",
    "MEMORY",
    "PODS",
    "Action",
    "Amounts",
    "Claim",
    "Commitments",
    "Cycle",
    "Depends",
    "Duration",
    "Filter",
    "Ground",
    "Job",
    "Key",
    "Mask",
    "Minimum",
    "Node",
    "Nodes",
    "Overview",
    "Period",
    "Plugin",
    "Pod",
    "Queue",
    "Reason",
    "Resources",
    "Scorer",
    "Scores",
    "Shape",
    "SortKey",
    "State",
    "Sweep",
    "Taint",
    "Vote",
    "describe_amount",
    "dominant_share",
    "request_of",
    "scale",
]
