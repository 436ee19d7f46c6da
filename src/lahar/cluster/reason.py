"""Reasons why something waits. Each is a code with numbers, recorded while deciding and worded only when shown."""

from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple, Self

import msgspec

CLUSTER_FULL = "ClusterFull"
"""By this code a plugin says that it would admit the job to a larger cluster."""


class Mention(msgspec.Struct, frozen=True, order=True):
    """A tenant's object, where a reason speaks of it. Other namespaces are not told its name."""

    key: str
    anonymous: str
    """Other namespaces are told this instead of the key."""
    title: str = ""
    """If this is given, it is shown in place of the key."""

    def __str__(self) -> str:
        return self.title or self.key or self.anonymous

    def is_in(self, namespace: str) -> bool:
        return self.key.startswith(f"{namespace}/")


class Shortage(NamedTuple):
    """The limit that a job has run into, and by how much. It tells `lahar explain` whose pods are in the way."""

    resource: str
    amount: int
    """The job would pass the limit if there were this much more."""
    limit: Hashable = None
    """This tells the limit from others that the same class of reason could cite."""
    queue: str | None = None
    """This is given if only the jobs of one queue, and of those below it, count against the limit."""
    is_of_namespace: bool = False
    """This is true if only the jobs of the same namespace count against the limit."""


class Reason(msgspec.Struct, frozen=True):
    """A refusal. Its fields hold the numbers, `code` names its kind, and `str()` words it.

    The words begin with the cause, and a semicolon parts that from any further remarks. A table shows only the cause.
    """

    code: ClassVar[str]

    def __str__(self) -> str:
        raise NotImplementedError

    @property
    def short_of(self) -> Shortage | None:
        """Provisional. Says what is short, if the reason is a limit on one resource."""
        return None

    @property
    def calls_for_nodes(self) -> bool:
        """Provisional. Says whether a larger cluster would cure it, so that an autoscaler should hear of it."""
        return self.code == CLUSTER_FULL

    def seen_from(self, namespace: str) -> Self:
        """Provisional. Returns the reason without the names of other namespaces' objects, however deep they stand."""
        fields = {name: getattr(self, name) for name in self.__struct_fields__}
        seen = {name: _seen_from(namespace, value) for name, value in fields.items()}
        return self if seen == fields else msgspec.structs.replace(self, **seen)


def _seen_from(namespace: str, value: Any) -> Any:
    if isinstance(value, Mention):
        return value if value.is_in(namespace) else Mention("", value.anonymous)
    if isinstance(value, Reason):
        return value.seen_from(namespace)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_seen_from(namespace, each) for each in value)
    return value


class Gated(Reason, frozen=True):
    """A pod that the job needs has scheduling gates."""

    code = "SchedulingGated"

    gates: tuple[str, ...]

    def __str__(self) -> str:
        return f"held by {counted(len(self.gates), 'scheduling gate')}: {', '.join(self.gates)}"


class Unsupported(Reason, frozen=True):
    """The pod or job needs something that Lahar cannot check."""

    code = "Unsupported"

    need: str

    def __str__(self) -> str:
        return f"needs {self.need}, which Lahar cannot check"


class ClaimNotReady(Reason, frozen=True):
    """A PVC or a resource claim of the pod cannot be used on any node as it stands."""

    code = "ClaimNotReady"

    claim: str
    problem: str

    def __str__(self) -> str:
        return f"its claim {self.claim} {self.problem}"


class BindFailed(Reason, frozen=True):
    """The API server refused the pod's bind, which will be tried again."""

    code = "BindFailed"
    is_about_claims = False
    """This is true if the bind was never sent, because the pod's claims could not be bound first."""

    node: str
    error: str
    retry_at: float

    def __str__(self) -> str:
        return f"could not be bound to {self.node}, and will be tried again: {self.error}"


class VolumeFailed(BindFailed, frozen=True):
    """The pod's PVCs were not bound, and it will be tried again."""

    code = "VolumeFailed"
    is_about_claims = True

    def __str__(self) -> str:
        return f"gave up waiting for volumes, and will be tried again: {self.error}"


class DeviceFailed(BindFailed, frozen=True):
    """The pod's resource claims did not get their devices, and it will be tried again."""

    code = "DeviceFailed"
    is_about_claims = True

    def __str__(self) -> str:
        return f"gave up its devices, and will be tried again: {self.error}"


class EvictionRefused(Reason, frozen=True):
    """The pod's eviction was refused, so it is not chosen as a victim for a while."""

    code = "EvictionRefused"

    error: str
    retry_at: float
    was_for_preemptor: bool
    """A preemptor's victims are deleted, so a budget that refused another kind of eviction cannot stop those."""

    def __str__(self) -> str:
        return f"its eviction was refused: {self.error}"


def counted(number: int, noun: str) -> str:
    """Returns the number with its noun, in the singular or the plural."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
