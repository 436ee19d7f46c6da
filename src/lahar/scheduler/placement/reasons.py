"""These reasons say why a job with a network topology or with subgroups waits."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from lahar.cluster.job import Subgroup
from lahar.cluster.network import Fault, Network
from lahar.cluster.reason import Reason, Unsupported, counted
from lahar.scheduler.model.reasons import NoNodeFits

_MOST_NAMED = 3


class NeedsNetworkPlugin(Unsupported, frozen=True):
    """The job has a hard network topology, and no plugin knows the network."""

    def __str__(self) -> str:
        return f"needs {self.need}, which is checked only with the plugin network-topology-aware in the configuration"


class IncompleteSubgroup(Reason, frozen=True):
    """A subgroup has fewer pods than its size."""

    code = "NotEnoughPods"

    subgroup: Subgroup
    usable: int

    def __str__(self) -> str:
        needed = counted(self.subgroup.policy.size, "pod")
        return f"subgroup {self.subgroup} needs {needed} and has {self.usable:,}, not counting failed or deleted ones"


class UnknownTier(Reason, frozen=True):
    """The job names its highest tier by a name that no HyperNode has."""

    code = "NoDomain"

    name: str
    known: tuple[str, ...]
    faults: tuple[Fault, ...]

    def __str__(self) -> str:
        known = f"the tiers are {', '.join(self.known)}" if self.known else "no HyperNode has a tierName"
        return f"no tier of the network is named {self.name!r:.80}: {known}{_of_faults(self.faults)}"


class NoDomain(Reason, frozen=True):
    """No network domain lies within the job's limit and contains the nodes on which it already runs."""

    code = "NoDomain"

    subgroup: Subgroup | None
    tier: str
    occupied: int
    """It already has pods on this many nodes."""
    faults: tuple[Fault, ...]

    def __str__(self) -> str:
        where = f"has the {counted(self.occupied, 'node')} on which {_subject(self.subgroup)} runs"
        return f"no domain of {self.tier} or below {where if self.occupied else 'exists'}{_of_faults(self.faults)}"


class Confinement(NamedTuple):
    """Says how near a job or a subgroup came to fitting within its limit."""

    subgroup: Subgroup | None
    tier: str
    best: str
    is_occupied: bool
    held: int
    needed: int
    wider: str
    """This names the lowest tier above the limit that has room for it, if any has."""

    def __str__(self) -> str:
        subject, wider = _subject(self.subgroup), f", and {self.wider} would do" if self.wider else ""
        if self.is_occupied:
            return f"{subject} must stay in {self.best}, which holds {self.held:,} of {self.needed:,} more{wider}"
        held = f"{self.held:,} of its {counted(self.needed, 'pod')}"
        return f"{subject} must fit one domain of {self.tier}: the best, {self.best}, holds {held}{wider}"


class NoDomainFits(NoNodeFits, frozen=True):
    """No domain holds the job. The obstacles are those in the best domain."""

    confinements: tuple[Confinement, ...] = ()
    """The job's comes first, and then that of the subgroup which found no room."""
    faults: tuple[Fault, ...] = ()

    @classmethod
    def around(cls, inner: NoNodeFits, confinement: Confinement, faults: tuple[Fault, ...]) -> "NoDomainFits":
        fields = asdict(inner)
        fields["confinements"] = (confinement, *fields.get("confinements", ()))
        fields["faults"] = tuple(sorted({*faults, *fields.get("faults", ())}))
        return cls(**fields)

    def __str__(self) -> str:
        next_pod = NoNodeFits(self.placed, 1, self.request, self.obstacles, self.stuck)
        return "; ".join(map(str, (*self.confinements, next_pod))) + _of_faults(self.faults)


def faults_up_to(network: Network, tier: int) -> tuple[Fault, ...]:
    """Returns the faults of the HyperNodes that could have served a job with this limit."""
    return tuple([fault for fault in network.faults if fault.tier <= tier])


def _subject(subgroup: Subgroup | None) -> str:
    return f"subgroup {subgroup}" if subgroup else "the job"


def _of_faults(faults: Sequence[Fault]) -> str:
    more = f"; {len(faults) - _MOST_NAMED:,} more of them are at fault" if len(faults) > _MOST_NAMED else ""
    return "".join(f"; {fault}" for fault in faults[:_MOST_NAMED]) + more
