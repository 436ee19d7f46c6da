"""The little that some built-in plugins need beyond `lahar.plugin`. None of it is public."""

from lahar.cluster.hypernodes import network_of_hypernodes
from lahar.cluster.network import Network
from lahar.cluster.node import NodeFacts
from lahar.cluster.quotas import already_counted
from lahar.cluster.reason import CLUSTER_FULL, Mention, Unsupported, counted
from lahar.cluster.shape import Assumed
from lahar.cluster.subgroups import SubgroupPolicy
from lahar.cluster.terms import HOSTNAME_LABEL, Spread
from lahar.cluster.volumes.mounts import VolumeChecks
from lahar.framework.network import KnowsNetwork
from lahar.framework.volumes import ChecksVolumes
from lahar.limits import QUEUE_DEPTH
from lahar.objects import PodDisruptionBudget
from lahar.objects.literals import is_true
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
    "CLUSTER_FULL",
    "COOLDOWN_KEY",
    "DEFAULT_QUEUE",
    "HOSTNAME_LABEL",
    "MAX_UNAVAILABLE_ANNOTATION",
    "MIN_AVAILABLE_ANNOTATION",
    "NODE_GROUP_LIMITS_ANNOTATION",
    "PREEMPTABLE_KEY",
    "QUEUE_DEPTH",
    "REVOCABLE_ZONE_KEY",
    "ROOT_QUEUE",
    "Assumed",
    "ChecksVolumes",
    "KnowsNetwork",
    "Mention",
    "Network",
    "NodeFacts",
    "PodDisruptionBudget",
    "QueueAffinity",
    "Spread",
    "SubgroupPolicy",
    "Unsupported",
    "VolumeChecks",
    "all_accept",
    "already_counted",
    "counted",
    "is_true",
    "network_of_hypernodes",
]
