"""The switches beside a plugin's name in the configuration. Their irregular spelling is Volcano's."""

from enum import StrEnum


class Switch(StrEnum):
    JOB_ORDER = "enableJobOrder"
    TASK_ORDER = "enableTaskOrder"
    QUEUE_ORDER = "enableQueueOrder"
    SUB_JOB_ORDER = "enabledSubJobOrder"
    JOB_ENQUEUED = "enableJobEnqueued"
    JOB_READY = "enableJobReady"
    SUB_JOB_READY = "enabledSubJobReady"
    JOB_PIPELINED = "enableJobPipelined"
    SUB_JOB_PIPELINED = "enabledSubJobPipelined"
    JOB_STARVING = "enableJobStarving"
    PREEMPTABLE = "enablePreemptable"
    RECLAIMABLE = "enableReclaimable"
    PREEMPTIVE = "enablePreemptive"
    OVERUSED = "enabledOverused"
    ALLOCATABLE = "enabledAllocatable"
    PREDICATE = "enablePredicate"
    NODE_ORDER = "enableNodeOrder"
    BEST_NODE = "enableBestNode"
    VICTIM = "enabledVictim"
    HYPER_NODE_ORDER = "enabledHyperNodeOrder"
    HYPER_NODE_GRADIENT = "enabledHyperNodeGradient"
    TARGET_JOB = "enableTargetJob"
    RESERVED_NODES = "enableReservedNodes"
    CLUSTER_ORDER = "EnabledClusterOrder"
    HIERARCHY = "enableHierarchy"


ON_BY_DEFAULT = frozenset(Switch) - {Switch.CLUSTER_ORDER, Switch.HIERARCHY}
