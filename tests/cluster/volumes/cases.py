"""One pod's claims, and the nodes that it may go to. kube-scheduler is asked about the same cases."""

from typing import NamedTuple

from testbed.builders import node, pod
from testbed.storage import (
    MANY,
    ONE_POD,
    ZONE,
    bound,
    capacity,
    claim,
    csi_driver,
    csi_node,
    local_class,
    storage_class,
    using,
    volume,
)

REGION = "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
NODES = [
    node("a1", labels={ZONE: "a", REGION: "north"}),
    node("a2", labels={ZONE: "a", REGION: "north"}),
    node("b1", labels={ZONE: "b", REGION: "south"}),
    node("old", labels={OLD_ZONE: "b"}),
    node("bare"),
]
EVERY = "a1 a2 b1 old bare"
LOCAL = local_class()
KEPT = {"namespace": "default", "name": "c"}


class Case(NamedTuple):
    objects: list
    nodes: str
    claims: tuple = ("c",)


def holder(name, on, *claims):
    return pod(name, on=on, spec=using(*claims))


CASES = {
    "a bound volume's node affinity holds": Case(bound("c", zone="a"), "a1 a2"),
    "every volume must be in reach": Case([*bound("c", zone="a"), *bound("d", on="a2")], "a2", ("c", "d")),
    "a zone label holds, but not on a node without zones": Case(bound("c", labels={ZONE: "b"}), "b1 bare"),
    "a zone label may list several": Case(bound("c", labels={ZONE: "a__b"}), "a1 a2 b1 bare"),
    "the old zone label matches either key": Case(bound("c", labels={OLD_ZONE: "b"}), "b1 old bare"),
    "a region label holds": Case(bound("c", labels={REGION: "north"}), "a1 a2 bare"),
    "a missing claim waits": Case([], ""),
    "an unbound claim of an Immediate class waits": Case(
        [storage_class("now", mode="Immediate"), claim("c", of="now")], ""
    ),
    "a free volume must be large enough": Case(
        [LOCAL, claim("c", 5), volume("s", 4, on="a1"), volume("l", 5, on="a2")], "a2"
    ),
    "a free volume must be of the class": Case(
        [LOCAL, claim("c"), volume("v", of="other"), volume("w", on="b1")], "b1"
    ),
    "a free volume must have the access modes": Case(
        [LOCAL, claim("c", modes=[MANY]), volume("v", on="a1"), volume("w", on="b1", modes=[MANY])], "b1"
    ),
    "a free volume must have the volume mode": Case(
        [LOCAL, claim("c", volumeMode="Block"), volume("v", on="a1"), volume("w", on="b1", volumeMode="Block")], "b1"
    ),
    "a free volume must match the selector": Case(
        [
            LOCAL,
            claim("c", selector={"matchLabels": {"disk": "fast"}}),
            volume("v", on="a1"),
            volume("w", zone="b", labels={"disk": "fast"}),
        ],
        "b1",
    ),
    "a released volume, or another claim's, is not free": Case(
        [LOCAL, claim("c"), volume("v", phase="Released"), volume("w", claimRef=KEPT | {"name": "other"})], ""
    ),
    "a volume that is kept for the claim is the only one": Case(
        [LOCAL, claim("c"), volume("v", on="a1"), volume("w", 9, on="b1", claimRef=KEPT)], "b1"
    ),
    "two claims need two volumes": Case(
        [LOCAL, claim("c"), claim("d", 2), volume("u", 2, on="a1"), volume("v", on="a2"), volume("w", 2, on="a2")],
        "a2",
        ("c", "d"),
    ),
    "a provisioner serves any node": Case([storage_class("made"), claim("c", of="made")], EVERY),
    "allowedTopologies bind the provisioner, and not a free volume": Case(
        [storage_class("made", zones=["b"]), claim("c", of="made"), volume("v", of="made", on="a2")], "a2 b1"
    ),
    "a selected node stands": Case([storage_class("made"), claim("c", of="made", selected="a2")], "a2"),
    "published capacity counts if the driver says so": Case(
        [
            *(storage_class("made"), claim("c", 5, of="made"), csi_driver(storageCapacity=True)),
            *(capacity("made", "a", 9, maximumVolumeSize="4Gi"), capacity("made", "b", 5)),
        ],
        "b1",
    ),
    "published capacity does not count otherwise": Case(
        [storage_class("made"), claim("c", 5, of="made"), csi_driver(), capacity("made", "a", 1)], EVERY
    ),
    "a node at its attach limit takes no more": Case(
        [*bound("c", zone="a"), *bound("d"), csi_node("a1", 1), csi_node("a2", 1), holder("h", "a1", "d")], "a2"
    ),
    "a volume that is to be made counts against the limit": Case(
        [storage_class("made", zones=["a"]), claim("c", of="made"), csi_node("a1", 0)], "a2"
    ),
    "a volume that two pods share counts once": Case(
        [*bound("c", on="a1"), *bound("d"), csi_node("a1", 2), holder("h", "a1", "d"), holder("i", "a1", "d")], "a1"
    ),
    "a volume that the node has already takes no slot": Case(
        [*bound("c", zone="a"), csi_node("a1", 1), csi_node("a2", 0), holder("h", "a1", "c")], "a1"
    ),
    "a ReadWriteOncePod claim serves one pod": Case([*bound("c", modes=[ONE_POD]), holder("h", "a1", "c")], ""),
    "a ReadWriteOncePod claim that nobody uses is free": Case(bound("c", modes=[ONE_POD]), EVERY),
}
