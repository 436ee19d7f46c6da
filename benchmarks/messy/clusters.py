"""Clusters with one kind of mess each, which grow in step with a scale. A title gives the size at scale 10."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.messy.builder import GPUS, RACK, ROW, USUAL_GPUS, Builder, even_size, odd_size
from testbed import storage
from testbed.budgets import budget
from testbed.builders import HOSTNAME, PREFERRED, REQUIRED, apart, pod_term, spread, within
from testbed.storage import ZONE

GANG_SIZES = (1, 1, 1, 2, 4)


def configuration(*evicting: str, plugins: Sequence[dict] = (), shares: dict | None = None) -> dict:
    """Returns Volcano's default configuration with more actions and plugins, or with another plugin for shares."""
    first = [{"name": name} for name in ("priority", "gang", "conformance")]
    second = [{"name": name} for name in ("overcommit", "drf", "predicates")]
    second += [shares or {"name": "proportion"}, {"name": "nodeorder"}, *plugins]
    actions = ", ".join(("enqueue", "allocate", *evicting, "backfill"))
    return {"actions": actions, "tiers": [{"plugins": first}, {"plugins": second}]}


class MessyCluster(NamedTuple):
    """How to make a cluster, and the configuration that it is scheduled with."""

    title: str
    build: Callable[[Builder], None]
    config: dict = configuration()

    def manifests(self, scale: float) -> list[dict]:
        self.build(builder := Builder(scale))
        return builder.manifests


def _tidy(cluster: Builder) -> None:
    for name in cluster.add_nodes(200):
        cluster.add_job(f"job-for-{name}", GPUS, **even_size())


def _odd_sizes(cluster: Builder) -> None:
    cluster.add_nodes(200)
    for i in range(cluster.scaled(1000)):
        cluster.add_job(f"job-{i}", 1, **odd_size(cluster.dice, cluster.dice.choice((0, 1, 1, 2))))


def _hard_rules(job: str) -> dict:
    return apart(pod_term(job=job)) | spread(ZONE, job=job)


def _soft_rules(job: str) -> dict:
    one_rack = {"podAffinity": {PREFERRED: [{"weight": 50, "podAffinityTerm": pod_term(RACK, job=job)}]}}
    return {"affinity": one_rack} | spread(HOSTNAME, when="ScheduleAnyway", job=job)


def _gangs_with(rules: Callable[[str], dict], cluster: Builder) -> None:
    cluster.add_nodes(200)
    for i in range(cluster.scaled(300)):
        cluster.add_job(f"job-{i}", 4, spec=rules(f"job-{i}"), **even_size())


def _pinned_to(node: str) -> dict:
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def _pinned_pods(cluster: Builder) -> None:
    for node in cluster.add_nodes(500):
        cluster.add_job(f"job-for-{node}", 1, spec=_pinned_to(node), **even_size())


def _pinned_gang(cluster: Builder) -> None:
    nodes = cluster.add_nodes(200)
    cluster.add_job("running", 1, on=nodes[-1], **even_size())
    for pod, node in zip(cluster.add_job("burn-in", len(nodes), **even_size(GPUS)), nodes, strict=True):
        pod["spec"] |= _pinned_to(node)


def _many_queues(cluster: Builder, *, is_tree: bool) -> None:
    nodes = cluster.add_nodes(100)
    leaves = cluster.add_queue_tree(len(nodes), GPUS * len(nodes)) if is_tree else cluster.add_queues(len(nodes))
    cluster.fill(nodes, queues=leaves[::5])
    del leaves[::5]
    for i, leaf in enumerate(2 * leaves):
        cluster.add_job(f"job-{i}", cluster.dice.randint(1, 2), queue=leaf, **even_size())


def _backlog(cluster: Builder, *, is_calm: bool, is_odd: bool = True, has_run_times: bool = False) -> None:
    """In a calm backlog all jobs have one priority, and every queue has about its share."""
    dice, nodes, queues = cluster.dice, cluster.add_nodes(100), cluster.add_queues(20)

    def annotations() -> dict:
        return {"lahar.sh/runtime": f"{dice.randint(10, 900)}m"} if has_run_times else {}

    cluster.fill(nodes, queues=queues if is_calm else queues[:15], annotations=annotations)
    for i in range(cluster.scaled(2000)):
        gpus, priority = dice.choice(USUAL_GPUS), "low" if is_calm or i % 50 else "high"
        fields = (odd_size(dice, gpus) if is_odd else even_size(gpus)) | {"queue": dice.choice(queues)}
        group = {"annotations": annotations()}
        cluster.add_job(f"job-{i}", dice.choice(GANG_SIZES), priority=priority, group=group, **fields)


def _large_gang(cluster: Builder) -> None:
    cluster.add_job("large", len(cluster.add_nodes(400)), spec=apart(pod_term(job="large")), **even_size(GPUS))


def _large_preemptor(pods: int, gpus: int, rules: dict, cluster: Builder) -> None:
    cluster.fill(cluster.add_nodes(100))
    cluster.add_job("large", cluster.scaled(pods), priority="high", spec=rules, **even_size(gpus))


def _add_preemptors(cluster: Builder, gpus: Sequence[int]) -> None:
    for i in range(cluster.scaled(50)):
        cluster.add_job(f"job-{i}", 1, priority="high", **odd_size(cluster.dice, cluster.dice.choice(gpus)))


def _elastic_victims(cluster: Builder) -> None:
    cluster.fill(cluster.add_nodes(100), sizes=[400], min_member=1)
    _add_preemptors(cluster, [2])


def _budgets(cluster: Builder) -> None:
    for job, size in cluster.fill(cluster.add_nodes(100)).items():
        cluster.add(budget(job, allowed=size if cluster.dice.random() < 0.1 else 0, pods=size, job=job))
    _add_preemptors(cluster, [1, 2, 4])


def _guarded(cluster: Builder) -> None:
    def annotations() -> dict:
        return {"volcano.sh/preemptable": "false"} if cluster.dice.random() < 0.9 else {}

    cluster.fill(cluster.add_nodes(100), annotations=annotations)
    _add_preemptors(cluster, [GPUS])


def _subgroups(cluster: Builder, *, part: float, jobs: int, replicas: Sequence[int], priority: str = "") -> None:
    """Each job keeps to one row, and each of its replicas of four pods to one rack."""
    cluster.fill(cluster.add_nodes(256), part=part)
    for i in range(cluster.scaled(jobs)):
        amount = replicas[i % len(replicas)]
        policy = {"name": "replica", "matchLabelKeys": ["replica"], "subGroupSize": 4, "minSubGroups": amount}
        group = within(2) | {"subGroupPolicy": [policy | within(1)]}
        for index, pod in enumerate(
            cluster.add_job(f"job-{i}", 4 * amount, priority=priority, group=group, **even_size(4))
        ):
            pod["metadata"]["labels"] = {"replica": str(index // 4)}


def _add_gang_with_claims(cluster: Builder, name: str) -> list[str]:
    """Adds four pods, and returns the names of the claims that they mount."""
    pods = cluster.add_job(name, 4, **even_size())
    for pod in pods:
        pod["spec"] |= storage.using(pod["metadata"]["name"])
    return [pod["metadata"]["name"] for pod in pods]


def _local_disks(cluster: Builder) -> None:
    cluster.add(storage.local_class())
    for node in cluster.add_nodes(100):
        for i in range(4):
            source = {"csi": None, "local": {"path": f"/mnt/disk-{i}"}}
            cluster.add(storage.volume(f"{node}-{i}", cluster.dice.randint(100, 999), on=node, **source))
    for i in range(cluster.scaled(75)):
        for claim in _add_gang_with_claims(cluster, f"job-{i}"):
            cluster.add(storage.claim(claim, cluster.dice.randint(10, 99)))


def _zonal_disks(cluster: Builder) -> None:
    cluster.add(storage.storage_class("zonal"), *(storage.csi_node(node, 16) for node in cluster.add_nodes(200)))
    for i in range(cluster.scaled(200)):
        for claim in _add_gang_with_claims(cluster, f"job-{i}"):
            cluster.add(*storage.bound(claim, of="zonal", zone=f"zone-{i % 4}"))


_NETWORK = {"name": "network-topology-aware", "arguments": {"hypernode.labels": [RACK, ROW]}}
_PREEMPTING, _EVICTING = configuration("preempt"), configuration("preempt", "reclaim")

TIDY = MessyCluster("Tidy: 2,000 empty nodes, 2,000 equal gangs of 8", _tidy)

CLUSTERS = {
    "odd-sizes": MessyCluster("2,000 nodes, 10,000 pods of odd sizes", _odd_sizes),
    "hard-rules": MessyCluster("3,000 gangs of 4 with anti-affinity and spread", partial(_gangs_with, _hard_rules)),
    "soft-rules": MessyCluster("3,000 gangs of 4 that prefer one rack", partial(_gangs_with, _soft_rules)),
    "pinned-pods": MessyCluster("5,000 nodes, and a pod pinned to each", _pinned_pods),
    "pinned-gang": MessyCluster("A gang of 2,000 pinned pods, of which one does not fit", _pinned_gang),
    "large-gang": MessyCluster("A gang of 4,000 whole nodes, with anti-affinity", _large_gang),
    "local-disks": MessyCluster("1,000 nodes with 4,000 local disks, 3,000 claims", _local_disks),
    "zonal-disks": MessyCluster("2,000 nodes with attach limits, 8,000 bound claims", _zonal_disks),
    "subgroups": MessyCluster(
        "2,560 nodes, 40% full; 200 row-bound jobs of rack-bound subgroups",
        partial(_subgroups, part=0.4, jobs=20, replicas=(2, 4, 8, 16)),
        configuration(plugins=[_NETWORK]),
    ),
    "subgroups-preempt": MessyCluster(
        "The same nodes, full; 20 such jobs preempt",
        partial(_subgroups, part=1, jobs=2, replicas=(4, 8), priority="high"),
        configuration("preempt", plugins=[_NETWORK]),
    ),
    "queue-tree": MessyCluster(
        "1,000 full nodes; 800 of 1,000 leaf queues in a tree reclaim",
        partial(_many_queues, is_tree=True),
        configuration("reclaim", shares={"name": "capacity", "enableHierarchy": True}),
    ),
    "flat-queues": MessyCluster(
        "The same with flat queues", partial(_many_queues, is_tree=False), configuration("reclaim")
    ),
    "backlog": MessyCluster(
        "1,000 full nodes, 20,000 waiting jobs of odd sizes that preempt and reclaim",
        partial(_backlog, is_calm=False),
        _EVICTING,
    ),
    "even-backlog": MessyCluster("The same in four sizes", partial(_backlog, is_calm=False, is_odd=False), _EVICTING),
    "calm-backlog": MessyCluster(
        "The same of odd sizes and one priority, in queues near their shares",
        partial(_backlog, is_calm=True),
        _EVICTING,
    ),
    "reserving-backlog": MessyCluster(
        "The same with run times and `reservation`, and no evictions",
        partial(_backlog, is_calm=True, has_run_times=True),
        configuration(plugins=[{"name": "reservation"}]),
    ),
    "large-preemptor": MessyCluster(
        "1,000 full nodes; a gang of 4,000 pods preempts", partial(_large_preemptor, 400, 1, {}), _PREEMPTING
    ),
    "spread-preemptor": MessyCluster(
        "The same with zone spread", partial(_large_preemptor, 400, 1, spread(ZONE, job="large")), _PREEMPTING
    ),
    "apart-preemptor": MessyCluster(
        "The same for 500 pods of 4 GPUs with anti-affinity",
        partial(_large_preemptor, 50, 4, apart(pod_term(job="large"))),
        _PREEMPTING,
    ),
    "elastic-victims": MessyCluster(
        "1,000 nodes full of elastic jobs of 400 pods; 500 odd jobs preempt", _elastic_victims, _PREEMPTING
    ),
    "budgets": MessyCluster(
        "The same on small gangs with 2,800 disruption budgets, 90% spent",
        _budgets,
        configuration("preempt", plugins=[{"name": "pdb"}]),
    ),
    "guarded": MessyCluster("The same for whole nodes, with 90% of the gangs not preemptable", _guarded, _PREEMPTING),
}
