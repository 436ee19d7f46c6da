"""How a plugin describes the network. Domains are no filters, since all of a gang's pods must agree on one."""

from collections.abc import Iterable

from lahar.cluster import Nodes
from lahar.cluster.network import Network
from lahar.cluster.nodes import Scores
from lahar.framework.rules import Scorer
from lahar.objects.resources import Resources


class KnowsNetwork:
    """A second base class for a plugin."""

    def network(self, nodes: Nodes) -> Network:
        raise NotImplementedError

    def domain_scores(self, request: Resources, nodes: Nodes) -> Scores:
        """How much pods that ask for this in all should prefer each of the network's domains to others of its tier."""
        raise NotImplementedError

    def scorers_without_topology(self) -> Iterable[Scorer]:
        """For the pods that have no network topology. They depend on the cluster."""
        raise NotImplementedError
