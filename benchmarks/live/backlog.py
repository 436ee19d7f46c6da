"""A scheduler starts, and finds many gangs waiting."""

import time
from collections.abc import Iterator

from benchmarks.live.clusters import GANG_SIZE, Scale, check_outcome, cluster, new_gang, node_name, pods_of
from benchmarks.live.contenders import Contender, bare_client
from benchmarks.live.gauges import wait_until_still, watching_binds
from benchmarks.live.table import Figure, table
from testbed.control_plane import ControlPlane


def measure(runs: int, schedulers: list[Contender], scale: Scale) -> Iterator[str]:
    jobs = [manifest for number in range(scale.waiting_gangs) for manifest in new_gang(f"waiting-{number}")]
    pods = pods_of(jobs)
    bare = bare_client({pod: node_name(number % scale.nodes) for number, pod in enumerate(pods)})
    results: dict[str, list[Figure]] = {}
    with cluster(scale, lambda plane: plane.admin.create_many(jobs)) as afresh:
        for contender in [bare, *schedulers] * runs:
            results.setdefault(contender.name, []).extend(run(afresh(), contender, pods, scale))
    return table(f"{scale.nodes:,} nodes, {scale.waiting_gangs:,} gangs of {GANG_SIZE} waiting", results)


def run(plane: ControlPlane, contender: Contender, pods: list[str], scale: Scale) -> list[Figure]:
    with watching_binds(plane) as binds:
        began = time.monotonic()
        with contender.at_its_fastest(plane) as process:
            times = binds.wait_for(pods, process)
            last_write = wait_until_still(plane, process, scale.still_seconds)
    check_outcome(plane, bound=len(pods))
    first, last = min(times), max(times)
    groups = [group for group in plane.admin.list("PodGroup") if group["status"]["phase"] == "Running"]
    return [
        Figure("Start to first bind", "{:.2f} s", first - began),
        Figure("Start to last bind", "{:.2f} s", last - began),
        Figure("Pods/s, from the start", "{:,.0f}", len(pods) / (last - began)),
        Figure("Pods/s, from the first bind", "{:,.0f}", len(pods) / (last - first)),
        Figure("Start to last write, Events and status too", "{:.1f} s", last_write.time - began),
        Figure("Events written", "{:,.0f}", len(plane.admin.list("v1/Event", "default"))),
        Figure("PodGroups shown as Running", "{:,.0f}", len(groups)),
        Figure(
            "CPU per pod, from the start to the last write",
            "{:.2f} ms",
            1000 * last_write.usage.cpu_seconds / len(pods),
        ),
        Figure("Peak memory", "{:,.0f} MB", last_write.usage.peak_megabytes),
    ]
