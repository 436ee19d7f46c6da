"""The built-in plugins, which have the names and the arguments of Volcano's.

Each module holds one policy: who goes first, which nodes suit a pod, what a queue may have, or who may be evicted.
`rules/` has Kubernetes' own filters and scores, and `common/` what several plugins share.

The invariant is that they can do nothing that a user's plugin cannot. They import only `lahar.plugin`, and touch only
the members that docs/plugins.md and README.md list.
"""

from lahar.plugin import Plugin
from lahar.plugins.binpack import Binpack
from lahar.plugins.capacity import Capacity
from lahar.plugins.cdp import Cdp
from lahar.plugins.conformance import Conformance
from lahar.plugins.deviceshare import DeviceShare
from lahar.plugins.drf import Drf
from lahar.plugins.fairshare import FairShare
from lahar.plugins.fragmentation import Fragmentation
from lahar.plugins.gang import Gang
from lahar.plugins.network_topology import NetworkTopologyAware
from lahar.plugins.nodegroup import NodeGroup
from lahar.plugins.nodeorder import NodeOrder
from lahar.plugins.overcommit import Overcommit
from lahar.plugins.pdb import Pdb
from lahar.plugins.predicates import Predicates
from lahar.plugins.priority import Priority
from lahar.plugins.proportion import Proportion
from lahar.plugins.rescheduling import Rescheduling
from lahar.plugins.reservation import ReservationPlugin
from lahar.plugins.resource_strategy import ResourceStrategyFit
from lahar.plugins.resourcequota import ResourceQuota
from lahar.plugins.sla import Sla
from lahar.plugins.task_topology import TaskTopology
from lahar.plugins.tdm import Tdm
from lahar.plugins.usage import Usage

BUILT_IN: tuple[type[Plugin], ...] = (
    Priority,
    Gang,
    Conformance,
    Overcommit,
    Drf,
    FairShare,
    Predicates,
    DeviceShare,
    Proportion,
    NodeOrder,
    Binpack,
    Fragmentation,
    ResourceStrategyFit,
    NodeGroup,
    TaskTopology,
    ResourceQuota,
    Capacity,
    NetworkTopologyAware,
    ReservationPlugin,
    Sla,
    Pdb,
    Cdp,
    Tdm,
    Usage,
    Rescheduling,
)
