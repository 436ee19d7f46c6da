"""All that a plugin needs, and the only part of Lahar that the built-in plugins import.

docs/plugins.md lists the public names with their members, and plugins/README.md the provisional ones. Only the public
ones are kept in later releases.
"""

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape, State
from lahar.cluster.charging import already_counted
from lahar.cluster.devices.cards import CardRoom
from lahar.cluster.devices.requests import CardRequest, CardSharing
from lahar.cluster.history.history import UsageTerms
from lahar.cluster.history.usage import GPUS, amount_asked, shares_among_siblings
from lahar.cluster.job import SubgroupPolicy
from lahar.cluster.label_charges import MODEL_LABEL, LabelCharge
from lahar.cluster.network import Network, network_of_hypernodes
from lahar.cluster.node import NodeFacts
from lahar.cluster.nodes import Amounts, Mask, NodeView as Node, Scores
from lahar.cluster.pod import PodSize, request_of
from lahar.cluster.reason import CLUSTER_FULL, Mention, Shortage, Unsupported, counted
from lahar.cluster.shape import Assumed, NodeChoice
from lahar.cluster.terms import HOSTNAME_LABEL, Spread
from lahar.cluster.volumes.mounts import VolumeChecks
from lahar.configurable.arguments import Key
from lahar.framework.action import Action, Cycle
from lahar.framework.answers import Depends, Filter, Ground, Minimum, Scorer, SortKey, Vote, scale
from lahar.framework.plugin import (
    MAX_OVERRUN,
    ChargesByLabel,
    ChecksVolumes,
    ChoosesCards,
    KnowsNetwork,
    Plugin,
    RemembersUsage,
    SharesCards,
)
from lahar.framework.views import Claim, Commitments, Overview, Sweep
from lahar.limits import QUEUE_DEPTH
from lahar.objects import PodDisruptionBudget
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.duration import Duration, Period
from lahar.objects.literals import is_true
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, IN_GROUP, MEMORY, MODEL_PREFIX, PODS, depends_on_node, describe_amount, is_gpu
from lahar.objects.resources import Resources, dominant_share
from lahar.objects.selectors import all_accept
from lahar.objects.volcano import (
    COOLDOWN_KEY,
    DEFAULT_QUEUE,
    MAX_UNAVAILABLE_ANNOTATION,
    MIN_AVAILABLE_ANNOTATION,
    NODE_GROUP_LIMITS_ANNOTATION,
    PREEMPTABLE_KEY,
    REVOCABLE_ZONE_KEY,
    ROOT_QUEUE,
    QueueAffinity,
)

__all__ = [
    "CLASS_PREFIX",
    "CLUSTER_FULL",
    "COOLDOWN_KEY",
    "CPU",
    "DEFAULT_QUEUE",
    "GPUS",
    "HOSTNAME_LABEL",
    "IN_GROUP",
    "MAX_OVERRUN",
    "MAX_UNAVAILABLE_ANNOTATION",
    "MEMORY",
    "MIN_AVAILABLE_ANNOTATION",
    "MODEL_LABEL",
    "MODEL_PREFIX",
    "NODE_GROUP_LIMITS_ANNOTATION",
    "PODS",
    "PREEMPTABLE_KEY",
    "QUEUE_DEPTH",
    "REVOCABLE_ZONE_KEY",
    "ROOT_QUEUE",
    "Action",
    "Amounts",
    "Assumed",
    "CardRequest",
    "CardRoom",
    "CardSharing",
    "ChargesByLabel",
    "ChecksVolumes",
    "ChoosesCards",
    "Claim",
    "Commitments",
    "Cycle",
    "Depends",
    "Duration",
    "Filter",
    "Ground",
    "Job",
    "Key",
    "KnowsNetwork",
    "LabelCharge",
    "Mask",
    "Mention",
    "Minimum",
    "Network",
    "Node",
    "NodeChoice",
    "NodeFacts",
    "Nodes",
    "Overview",
    "Period",
    "Plugin",
    "Pod",
    "PodDisruptionBudget",
    "PodSize",
    "Queue",
    "QueueAffinity",
    "Reason",
    "RemembersUsage",
    "Resources",
    "Scorer",
    "Scores",
    "Shape",
    "SharesCards",
    "Shortage",
    "SortKey",
    "Spread",
    "State",
    "SubgroupPolicy",
    "Sweep",
    "Taint",
    "Unsupported",
    "UsageTerms",
    "VolumeChecks",
    "Vote",
    "all_accept",
    "already_counted",
    "amount_asked",
    "counted",
    "depends_on_node",
    "describe_amount",
    "dominant_share",
    "is_gpu",
    "is_true",
    "network_of_hypernodes",
    "request_of",
    "scale",
    "shares_among_siblings",
]
