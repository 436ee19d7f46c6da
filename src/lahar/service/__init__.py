"""`lahar run` and `lahar preflight`: the scheduler on a live cluster.

The core decides from a state that stands still, and assumes that its decisions take effect. A real cluster changes all
the time, and refuses or loses requests. This package joins the two. Watches fill the object cache (`cache.py`), the
driver runs a cycle after each batch of news (`driver.py`), and each decision goes to the part that writes it
(`actor.py`).

Two things always hold. The cluster's state changes only between cycles, by way of `inbox.py`. And the process keeps
nothing that its successor could not read from the API server, so it may die at any moment. Start reading at
`service.py`.
"""

from lahar.service.configuration import ConfigurationSource
from lahar.service.service import serve

__all__ = ["ConfigurationSource", "serve"]
