"""What the binder, the waiting room and the evictor all work with."""

from typing import NamedTuple

from lahar import kube
from lahar.cluster import Cluster
from lahar.runtime.events import Events
from lahar.service.inbox import Inbox


class Wiring(NamedTuple):
    client: kube.Client
    events: Events
    cluster: Cluster
    """To be read at any time, and changed only by way of the inbox."""
    inbox: Inbox
