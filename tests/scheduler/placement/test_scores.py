"""Each score of `nodeorder`, and `binpack`."""

from testbed.builders import GPU, HOSTNAME, PREFERRED, gang, near, node, pod, pod_term, spread
from tests.scheduler.harness import plan
from tests.scheduler.placement.reference.scores import PARTS, ZONE
from tests.scheduler.placement.tables import DB, WEB, expression, scores_of_a_pod, table
from tests.scheduler.placement.verdicts import placement_config

ALL_OFF = {f"{part}.weight": 0 for part in [*PARTS, "binpack"]}
ZONED = [
    node("a", labels={ZONE: "east"}),
    node("b", labels={ZONE: "east"}),
    node("c", labels={ZONE: "west"}),
    node("d"),
]
# An empty node, one with half its CPU taken, and one with half its GPUs.
LOADED = [
    [node(name, cpu=10, memory="10Gi", gpu=8) for name in "abc"],
    pod("on-b", on="b", cpu=5, memory=0),
    pod("on-c", on="c", cpu=0, memory=0, gpu=4),
]


def scores(part, cluster, arguments=None, **fields):
    """By this part alone, in the order of the nodes' names."""
    return list(scores_of_a_pod(cluster, ALL_OFF | {f"{part}.weight": 1} | (arguments or {}), **fields).values())


def prefers(kind, weight, term):
    return {"affinity": {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}}}


def owned_by(kind, uid="one"):
    return {"ownerReferences": [{"kind": kind, "name": uid, "uid": uid, "controller": True}]}


@table(
    ("part", "asked", "expected"),
    {
        "least requested is the mean share left free": ("leastrequested", {"cpu": 1, "memory": "2Gi"}, [85, 60, 85]),
        "an unstated request counts 100m and 200Mi": ("leastrequested", {}, [98, 73, 98]),
        "a stated zero counts nothing": ("leastrequested", {"cpu": 0, "memory": 0}, [100, 75, 100]),
        "most requested is the mean share taken": ("mostrequested", {"cpu": 1, "memory": "2Gi"}, [15, 40, 15]),
        "balance wants CPU and memory equally full": ("balancedresource", {"memory": "5Gi"}, [75, 100, 75]),
        "and GPUs if the pod asks for any": ("balancedresource", {"cpu": 5, "memory": "5Gi", "gpu": 4}, [100, 76, 76]),
        "it rounds as Kubernetes does": ("balancedresource", {"cpu": 1, "memory": "8Gi"}, [64, 89, 64]),
        "balance skips a pod that asks for nothing": ("balancedresource", {}, [0, 0, 0]),
    },
)
def test_load(part, asked, expected):
    assert scores(part, LOADED, **asked) == expected


@table(
    ("arguments", "expected"),
    {
        "GPUs do not count unless listed": ({}, [37.5, 62.5, 37.5]),
        "the plugin's weight multiplies": ({"binpack.weight": 2}, [75, 125, 75]),
        "resources are weighted": ({"binpack.memory": 3}, [31.25, 43.75, 31.25]),
        "a negative weight becomes 1": ({"binpack.memory": -3}, [37.5, 62.5, 37.5]),
        "a listed resource counts": ({"binpack.resources": GPU, f"binpack.resources.{GPU}": 2}, [31.25, 43.75, 56.25]),
        "one that the pod does not ask for does not": ({"binpack.resources": "example.com/fpga"}, [37.5, 62.5, 37.5]),
    },
)
def test_binpack(arguments, expected):
    assert scores("binpack", LOADED, arguments, cpu=5, memory="2560Mi", gpu=2) == expected


def test_preferred_node_affinity_is_the_share_of_the_best_sum_of_weights():
    terms = {30: expression(ZONE, "Exists"), 10: expression(ZONE, "In", "west"), 99: expression(ZONE, "In", "south")}
    preferred = [{"weight": weight, "preference": {"matchExpressions": [each]}} for weight, each in terms.items()]
    assert scores("nodeaffinity", ZONED, spec={"affinity": {"nodeAffinity": {PREFERRED: preferred}}}) == [
        75,
        75,
        100,
        0,
    ]


def test_each_soft_taint_that_is_not_tolerated_lowers_the_score():
    def with_taints(name, *keys):
        return node(name, spec={"taints": [{"key": key, "effect": "PreferNoSchedule"} for key in keys]})

    nodes = [with_taints("a", "known"), with_taints("b", "old"), with_taints("c", "old", "slow")]
    assert scores("tainttoleration", nodes, spec={"tolerations": [{"key": "known"}]}) == [100, 50, 0]


@table(
    ("own", "neighbours", "expected"),
    {
        "affinity draws it to the domain": (prefers("podAffinity", 10, pod_term(ZONE, **DB)), {}, [100, 100, 0, 0]),
        "anti-affinity drives it off": (prefers("podAntiAffinity", 10, pod_term(**DB)), {}, [0, 100, 100, 100]),
        "a neighbour's wish counts too": ({}, prefers("podAffinity", 10, pod_term(**WEB)), [100, 0, 0, 0]),
        "both directions add up": (
            prefers("podAffinity", 10, pod_term(ZONE, **DB)),
            prefers("podAntiAffinity", 40, pod_term(**WEB)),
            [0, 100, 75, 75],
        ),
        "a neighbour's required affinity adds nothing": ({}, near(pod_term(**WEB)), [0, 0, 0, 0]),
    },
)
def test_preferred_pod_affinity(own, neighbours, expected):
    cluster = [ZONED, pod("db", on="a", labels=DB, spec=neighbours)]
    assert scores("podaffinity", cluster, labels=WEB, spec=own) == expected


@table(
    ("images", "expected"),
    {
        "an image that half the nodes have counts half": (["trainer:v1"], [48, 0]),
        "a name with no tag means latest": (["hub.example:5000/tools"], [100, 100]),
        "the scale grows with the containers": (["trainer:v1", "unknown"], [24, 0]),
        "under 23 MiB is not worth it": (["tiny"], [0, 0]),
    },
)
def test_image_locality(images, expected):
    def holding(name, mebibytes):
        return node(
            name, status={"images": [{"names": [each], "sizeBytes": n * 2**20} for each, n in mebibytes.items()]}
        )

    tools = {"hub.example:5000/tools:latest": 3000}
    nodes = [holding("a", tools | {"trainer:v1": 1000, "tiny:latest": 40}), holding("b", tools)]
    assert scores("imagelocality", nodes, spec={"containers": [{"name": "c", "image": i} for i in images]}) == expected


@table(
    ("fields", "expected"),
    {
        "emptier zones are better, and none is worst": (
            {"spec": spread(ZONE, 1, "ScheduleAnyway", **WEB)},
            [25, 25, 100, 0],
        ),
        "a larger skew flattens the score": ({"spec": spread(ZONE, 5, "ScheduleAnyway", **WEB)}, [62, 62, 100, 0]),
        "hosts are domains too": ({"spec": spread(HOSTNAME, 1, "ScheduleAnyway", **WEB)}, [0, 100, 60, 100]),
        "replicas spread over hosts and zones unasked": ({"meta": owned_by("ReplicaSet")}, [12, 43, 56, 100]),
        "but not from another controller's": ({"meta": owned_by("ReplicaSet", "two")}, [33, 33, 33, 100]),
        "a Job's pods do not": ({"meta": owned_by("Job")}, [0, 0, 0, 0]),
        "nor do replicas with a constraint of their own": (
            {"meta": owned_by("ReplicaSet"), "spec": spread(HOSTNAME, 9)},
            [0, 0, 0, 0],
        ),
    },
)
def test_preferred_spread(fields, expected):
    replicas = gang("web", 4, on=["a", "a", "a", "c"], labels=WEB, meta=owned_by("ReplicaSet"))
    assert scores("podtopologyspread", [ZONED, replicas], labels=WEB, **fields) == expected


def test_weighted_parts_add_up():
    arguments = {"leastrequested.weight": 2, "mostrequested.weight": 10}
    assert scores("balancedresource", LOADED, arguments, memory="5Gi", cpu=0) == [475, 700, 475]


@table(
    ("arguments", "expected"),
    {
        "nodeorder spreads them": ({"binpack.weight": 0}, ["n10", "n2", "n10"]),
        "binpack fills one node first": ({"binpack.weight": 10}, ["n10", "n10", "n2"]),
    },
)
def test_of_equal_nodes_the_first_by_name_gets_the_pod(arguments, expected):
    nodes = [node(name, cpu=2) for name in ("n2", "n10")]
    assert list(plan(nodes, gang("job", 3, cpu=1), config=placement_config(arguments)).binds.values()) == expected


def test_balance_leaves_out_a_resource_that_the_node_lacks():
    assert scores("balancedresource", node("a", cpu=2, memory=0), cpu=1) == [100]
