"""The state of the cluster, in the form in which the scheduler reads and changes it.

A cycle asks many thousands of questions about room and shares, and cannot afford to add up pods for each one. So this
package keeps a record of every pod, job, queue and node, and updates their totals as each object or event arrives.
Nodes are also kept as arrays, and equal pods share one shape, so one answer serves many nodes and pods. Start reading
at `cluster.py`, and then `transaction.py`.

The invariant is that every total and index equals what a fresh count of the records would give, also in the middle of a
transaction. `validate` checks that.
"""

from lahar.cluster.cluster import Cluster
from lahar.cluster.job import Job
from lahar.cluster.node import Horizon, Node
from lahar.cluster.nodes import Nodes
from lahar.cluster.pod import Pod, State
from lahar.cluster.queue import Queue
from lahar.cluster.reason import Reason
from lahar.cluster.shape import Shape
from lahar.cluster.validate import validate

__all__ = ["Cluster", "Horizon", "Job", "Node", "Nodes", "Pod", "Queue", "Reason", "Shape", "State", "validate"]
