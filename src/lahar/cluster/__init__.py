"""The state: nodes as columns, pods as shapes, jobs, queues and their running totals."""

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
