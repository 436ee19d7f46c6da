"""How busy the nodes really are, from Prometheus or the metrics.k8s.io API. A node that is left out is unknown."""

from lahar.service.loads.errors import LoadError
from lahar.service.loads.polling import Loads, poll_loads, read_loads

__all__ = ["LoadError", "Loads", "poll_loads", "read_loads"]
