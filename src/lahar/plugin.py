"""All that a plugin needs, and all that the built-in plugins import. See docs/plugins.md.

The names in `__all__` are public. Those imported `as` themselves are there for the built-in plugins, and may change.
"""

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape, State
from lahar.cluster.hypernodes import network_of_hypernodes as network_of_hypernodes
from lahar.cluster.network import Network as Network
from lahar.cluster.node import NodeFacts as NodeFacts
from lahar.cluster.node_view import NodeView as Node
from lahar.cluster.nodes import Amounts, Mask, Scores
from lahar.cluster.pod import request_of as request_of
from lahar.cluster.quotas import already_counted as already_counted
from lahar.cluster.reason import counted as counted
from lahar.cluster.shape import Assumed as Assumed
from lahar.cluster.subgroups import Division as Division
from lahar.cluster.terms import HOSTNAME_LABEL as HOSTNAME_LABEL, Spread as Spread
from lahar.cluster.volumes.mounts import VolumeChecks as VolumeChecks
from lahar.configurable.arguments import Key
from lahar.objects import PodDisruptionBudget as PodDisruptionBudget
from lahar.objects.duration import Duration, Period
from lahar.objects.placement import Taint as Taint
from lahar.objects.quantity import CPU, MEMORY, PODS, describe_amount as describe_amount
from lahar.objects.resources import Resources, dominant_share as dominant_share
from lahar.objects.selectors import all_accept as all_accept
from lahar.objects.volcano import ROOT_QUEUE as ROOT_QUEUE, QueueAffinity as QueueAffinity, is_true as is_true
from lahar.scheduler.action_contract import Action, Cycle
from lahar.scheduler.contracts import (
    Claim,
    Commitments,
    Depends,
    Filter,
    Ground,
    Minimum,
    Overview,
    Plugin,
    Scorer,
    SortKey,
    Sweep,
    Vote,
)
from lahar.scheduler.scaling import scale
from lahar.scheduler.topology.contract import KnowsNetwork as KnowsNetwork
from lahar.scheduler.volume_checks import ChecksVolumes as ChecksVolumes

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
    "Vote",
    "scale",
]
