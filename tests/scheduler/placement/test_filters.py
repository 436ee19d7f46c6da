"""Each filter of `predicates`, its switch, and the reason that it gives."""

from testbed.builders import HOSTNAME, REQUIRED, apart, gang, namespace, near, node, pod, pod_term, spread
from tests.scheduler.harness import World, plan
from tests.scheduler.placement.dice import SWITCHES
from tests.scheduler.placement.tables import DB, WEB, expression, scores_of_a_pod, table
from tests.scheduler.placement.verdicts import placement_config

EAST, WEST = {"zone": "east"}, {"zone": "west"}
ZONED = [node("a", labels=EAST), node("b", labels=EAST), node("c", labels=WEST), node("d")]
TERMINATING = {"deletionTimestamp": "2026-01-01T12:00:30Z"}


def fitting(cluster, **fields):
    """The one-letter names of the nodes that can take such a pod."""
    return "".join(scores_of_a_pod(cluster, {}, **fields))


def on_nodes(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def with_labels(*expressions):
    return {"matchExpressions": list(expressions)}


def tainted(name, effect, labels=None):
    return node(name, labels=labels, spec={"taints": [{"key": "spot", "value": "yes", "effect": effect}]})


def listening(number, **fields):
    return {"containers": [{"name": "main", "ports": [{"containerPort": 80, "hostPort": number} | fields]}]}


def spread_by_zone(**fields):
    return {"topologySpreadConstraints": [spread("zone", **WEB)["topologySpreadConstraints"][0] | fields]}


@table(
    ("spec", "expected"),
    {
        "a selector needs all its labels": ({"nodeSelector": {"zone": "east", "cores": "8"}}, "a"),
        "NotIn accepts a missing label": (on_nodes(with_labels(expression("zone", "NotIn", "east"))), "cd"),
        "Gt compares numbers, not text": (on_nodes(with_labels(expression("cores", "Gt", "8"))), "b"),
        "Lt refuses what is no number": (on_nodes(with_labels(expression("cores", "Lt", "99"))), "ab"),
        "any one term will do": (
            on_nodes(with_labels(expression("zone", "In", "west")), with_labels(expression("zone", "DoesNotExist"))),
            "cd",
        ),
        "a field can name the node": (on_nodes({"matchFields": [expression("metadata.name", "In", "b")]}), "b"),
        "an empty term matches nothing": (on_nodes({}), ""),
        "nor does a list of no terms": (on_nodes(), ""),
        "selector and affinity must both hold": (
            {"nodeSelector": WEST} | on_nodes(with_labels(expression("cores", "Exists"))),
            "c",
        ),
    },
)
def test_node_affinity(spec, expected):
    labels = {"a": EAST | {"cores": "8"}, "b": EAST | {"cores": "64"}, "c": WEST | {"cores": "many"}, "d": {}}
    assert fitting([node(name, labels=own) for name, own in labels.items()], spec=spec) == expected


@table(
    ("toleration", "expected"),
    {
        "a soft taint keeps no pod off": ({"key": "other", "operator": "Exists"}, "c"),
        "a toleration with no effect covers all": ({"key": "spot", "value": "yes"}, "abc"),
        "one with an effect covers only that": ({"key": "spot", "value": "yes", "effect": "NoExecute"}, "bc"),
        "the value must be equal": ({"key": "spot", "value": "no"}, "c"),
        "a cordon can be tolerated": ({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}, "cd"),
        "so can a node that is not Ready": ({"key": "node.kubernetes.io/not-ready", "operator": "Exists"}, "ce"),
        "but not by the toleration that every pod is given": (
            {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"},
            "c",
        ),
        "Exists with no key covers everything": ({"operator": "Exists"}, "abcde"),
    },
)
def test_taints(toleration, expected):
    nodes = [tainted("a", "NoSchedule"), tainted("b", "NoExecute"), tainted("c", "PreferNoSchedule")]
    nodes += [node("d", spec={"unschedulable": True}), node("e", ready="Unknown")]
    assert fitting(nodes, spec={"tolerations": [toleration]}) == expected


@table(
    ("spec", "expected"),
    {
        "a port on every address meets each user of it": (listening(80), "cd"),
        "one on a single address meets that address and the wildcard": (listening(80, hostIP="127.0.0.1"), "cd"),
        "two addresses can share a port": (listening(80, hostIP="127.0.0.2"), "bcd"),
        "two protocols can share a port": (listening(80, protocol="UDP"), "abd"),
        "port 0 is no host port": (listening(0), "abcd"),
        "an init container holds none": ({"initContainers": listening(80)["containers"]}, "abcd"),
        "a sidecar does": ({"initContainers": [listening(80)["containers"][0] | {"restartPolicy": "Always"}]}, "cd"),
    },
)
def test_host_ports(spec, expected):
    users = {"a": listening(80), "b": listening(80, hostIP="127.0.0.1"), "c": listening(80, protocol="UDP")}
    assert fitting([ZONED, [pod(on, on=on, spec=own) for on, own in users.items()]], spec=spec) == expected


@table(
    ("spec", "expected"),
    {
        "affinity keeps to the domain": (near(pod_term("zone", **DB)), "ab"),
        "anti-affinity allows a node with no domain": (apart(pod_term("zone", **DB)), "cd"),
        "one neighbour must match every term": (near(pod_term("zone", **DB), pod_term("zone", app="cache")), ""),
        "a terminating pod is still a neighbour": (apart(pod_term(app="cache")), "acd"),
        "the first of its kind goes in any domain": (near(pod_term("zone", **WEB)), "abc"),
        "a pod that wants absent others waits": (near(pod_term("zone", app="queue")), ""),
        "listed namespaces replace its own": (near(pod_term(**DB) | {"namespaces": ["red"]}), "c"),
        "a namespace selector reads labels": (
            near(pod_term(**DB) | {"namespaceSelector": {"matchLabels": {"team": "vision"}}}),
            "c",
        ),
        "it can leave namespaces out": (
            near(pod_term(**DB) | {"namespaceSelector": with_labels(expression("team", "NotIn", "vision"))}),
            "a",
        ),
        "an empty one selects them all": (near(pod_term(**DB) | {"namespaceSelector": {}}), "ac"),
        "an empty label selector selects every pod": (apart(pod_term()), "cd"),
        "an absent one selects none": (apart({"topologyKey": HOSTNAME}), "abcd"),
        "matchLabelKeys keeps to its own revision": (apart(pod_term() | {"matchLabelKeys": ["revision"]}), "bcd"),
        "mismatchLabelKeys keeps to the others": (apart(pod_term() | {"mismatchLabelKeys": ["revision"]}), "acd"),
    },
)
def test_pod_affinity(spec, expected):
    neighbours = [
        pod("db", on="a", labels=DB | {"revision": "1"}),
        pod("cache", on="b", labels={"app": "cache", "revision": "2"}, meta=TERMINATING),
        pod("db", on="c", labels=DB, namespace="red"),
    ]
    cluster = [ZONED, namespace("red", team="vision"), neighbours]
    assert fitting(cluster, labels=WEB | {"revision": "1"}, spec=spec) == expected


def test_a_placed_pods_anti_affinity_keeps_others_away_and_its_affinity_binds_nobody():
    shy = pod("shy", on="a", spec=apart(pod_term("zone", **WEB)))
    sociable = pod("sociable", on="c", spec=near(pod_term("zone", **WEB)))
    assert fitting([ZONED, shy, sociable], labels=WEB) == "cd"
    assert fitting([ZONED, shy, sociable], labels=WEB, namespace="red") == "abcd"


@table(
    ("spec", "expected"),
    {
        "only the emptiest domain is within a skew of 1": (spread_by_zone(), "c"),
        "a node without the label never is": (spread_by_zone(maxSkew=9), "abc"),
        "too few domains count as an empty one": (spread_by_zone(minDomains=3), ""),
        "domains outside its selector are left out": (spread_by_zone() | {"nodeSelector": EAST}, "ab"),
        "unless the policy ignores that": (spread_by_zone(nodeAffinityPolicy="Ignore") | {"nodeSelector": EAST}, ""),
        "matchLabelKeys counts only its revision": (spread_by_zone(matchLabelKeys=["revision"]), "ab"),
        "an empty selector counts every pod": (spread_by_zone(labelSelector={}), "c"),
        "a pod that it does not select adds nothing": (spread_by_zone(labelSelector={"matchLabels": {"old": ""}}), "c"),
        "ScheduleAnyway refuses no node": (spread_by_zone(whenUnsatisfiable="ScheduleAnyway"), "abcd"),
    },
)
def test_spread(spec, expected):
    current = WEB | {"revision": "2"}
    counted = [gang("old", 2, on=["a", "b"], labels=WEB | {"old": ""}), pod("current", on="c", labels=current)]
    uncounted = [pod("leaving", on="c", labels=WEB, meta=TERMINATING), pod("far", on="c", labels=WEB, namespace="red")]
    assert fitting([ZONED, counted, uncounted], labels=current, spec=spec) == expected


@table(
    "closed",
    {"tainted": tainted("b", "NoSchedule", WEST), "not Ready": node("b", labels=WEST, ready=False)},
)
def test_a_closed_domain_holds_spread_back_unless_the_policy_honours_taints(closed):
    cluster = [node("a", labels=EAST), closed, pod("web", on="a", labels=WEB)]
    assert fitting(cluster, labels=WEB, spec=spread_by_zone()) == ""
    assert fitting(cluster, labels=WEB, spec=spread_by_zone(nodeTaintsPolicy="Honor")) == "a"


def test_each_pod_honours_taints_by_its_own_tolerations():
    honouring = spread_by_zone(nodeTaintsPolicy="Honor")
    tolerant = gang("tolerant", 2, labels=WEB, spec=honouring | {"tolerations": [{"operator": "Exists"}]})
    nodes = [node("a", labels=EAST), tainted("b", "NoSchedule", WEST)]
    world = World(nodes, gang("intolerant", 2, labels=WEB, spec=honouring), config=placement_config({}))
    assert world.cycle().binds == {"intolerant-0": "a", "intolerant-1": "a"}
    world.apply(tolerant)
    assert world.cycle().binds == {"tolerant-0": "b", "tolerant-1": "b"}


@table(
    ("cluster", "spec", "cause", "switch"),
    {
        "cordon": (node("a", spec={"unschedulable": True}), {}, "cordoned", None),
        "pod count": ([node("a", pods=1), pod("x", on="a")], {}, "short of pods (needs 1, none free)", None),
        "selector": (node("a"), {"nodeSelector": EAST}, "outside its node selector or affinity", "NodeAffinity"),
        "readiness": (node("a", ready=False), {}, "not Ready", "TaintToleration"),
        "taint": (tainted("a", "NoSchedule"), {}, "with a taint it does not tolerate", "TaintToleration"),
        "port": (
            [node("a"), pod("x", on="a", spec=listening(80))],
            listening(80),
            "with its host port taken",
            "NodePorts",
        ),
        "affinity": (node("a"), near(pod_term(**DB)), "away from the pods it must be near", "PodAffinity"),
        "anti-affinity": (
            [node("a"), pod("x", on="a", labels=DB)],
            apart(pod_term(**DB)),
            "near pods it must avoid",
            "PodAffinity",
        ),
        "others' anti-affinity": (
            [node("a"), pod("x", on="a", spec=apart(pod_term(**WEB)))],
            {},
            "near pods that must avoid it",
            "PodAffinity",
        ),
        "spread": (node("a"), spread_by_zone(), "against its spread constraints", "PodTopologySpread"),
    },
)
def test_a_filter_names_its_cause_and_only_its_own_switch_turns_it_off(cluster, spec, cause, switch):
    def outcome(arguments):
        return plan(cluster, gang("job", 1, labels=WEB, spec=spec), config=placement_config(arguments))

    assert outcome({}).reasons == {"job": f"NoNodeFits: 1 of 1 node {cause}"}
    freed_by = [each for each in SWITCHES if outcome({f"predicate.{each}Enable": False}).binds]
    assert freed_by == ([switch] if switch else [])


def test_a_reason_counts_each_node_once_with_the_commonest_cause_first():
    nodes = [node("a", spec={"unschedulable": True}, cpu=1), node("b", cpu=2), node("c", cpu=3), node("d", cpu=8)]
    job = gang("job", 2, labels=WEB, spec=apart(pod_term(**WEB)), cpu=4)
    assert plan(nodes, job, config=placement_config({})).reasons == {
        "job": "NoNodeFits: 2 of 4 nodes short of cpu (needs 4, at most 3 free), 1 cordoned,"
        " 1 near pods it must avoid; 1 of 2 pods fit"
    }


@table(
    ("before", "event"),
    {
        "a neighbour arrives": (namespace("red", team="vision"), pod("db", on="a", labels=DB, namespace="red")),
        "a neighbour is relabelled": (
            [namespace("red", team="vision"), pod("db", on="a", namespace="red")],
            pod("db", on="a", labels=DB, namespace="red"),
        ),
        "a namespace is relabelled": (pod("db", on="a", labels=DB, namespace="red"), namespace("red", team="vision")),
    },
)
def test_a_pod_that_waits_for_company_starts_as_soon_as(before, event):
    term = pod_term(**DB) | {"namespaceSelector": {"matchLabels": {"team": "vision"}}}
    world = World(ZONED, before, gang("job", 1, spec=near(term), cpu=1))
    world.settle()
    world.apply(event)
    assert world.cycle().binds == {"job-0": "a"}
