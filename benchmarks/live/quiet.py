"""A large cluster in which little happens: a restart, a gang now and then, or nothing at all."""

import subprocess
import time
from collections.abc import Collection, Iterator
from math import ceil
from statistics import median, quantiles

from benchmarks.live.clusters import (
    GANG_SIZE,
    Scale,
    add_running_gangs,
    check_outcome,
    cluster,
    misfit_gang,
    new_gang,
    pods_of,
)
from benchmarks.live.contenders import Contender
from benchmarks.live.gauges import Binds, count_writes, usage_of, wait_until_still, watching_binds
from benchmarks.live.table import Figure, table
from testbed.control_plane import ControlPlane

NAMES = ("arrivals", "idle")

_SECONDS_BETWEEN_GANGS = 0.25


def measure(runs: int, schedulers: list[Contender], scale: Scale, names: Collection[str]) -> Iterator[str]:
    results: dict[str, list[Figure]] = {}
    with cluster(scale, lambda plane: add_running_gangs(plane, scale)) as afresh:
        for contender in schedulers:
            with watching_binds(plane := afresh()) as binds:
                turn = Turn(plane, binds, contender, scale)
                turn.take_over()
                results[contender.name] = [
                    *(turn.arrivals(runs) if "arrivals" in names else ()),
                    *(turn.idle() if "idle" in names else ()),
                ]
                turn.check()
    return table(f"{scale.nodes:,} nodes, {scale.running_gangs * GANG_SIZE:,} running pods", results)


class Turn:
    """One scheduler's turn with the cluster."""

    def __init__(self, plane: ControlPlane, binds: Binds, contender: Contender, scale: Scale) -> None:
        self._plane = plane
        self._binds = binds
        self._contender = contender
        self._scale = scale
        self._gangs = 0

    def take_over(self) -> None:
        """Leaves each status as this scheduler likes it, so that its next start is a restart."""
        with self._contender.at_its_fastest(self._plane) as process:
            self._settle(process, self._submit())

    def arrivals(self, runs: int) -> Iterator[Figure]:
        """Each run is a restart, and then its share of the gangs."""
        waits: list[float] = []
        for _ in range(runs):
            pods, began = self._submit(), time.monotonic()
            with self._contender.at_its_fastest(self._plane) as process:
                yield Figure("Restart to first bind", "{:.2f} s", min(self._binds.wait_for(pods, process)) - began)
                self._settle(process, pods)
                waits += self._waits(process, ceil(self._scale.arriving_gangs / runs))
                self._settle(process)
                yield Figure("Peak memory", "{:,.0f} MB", usage_of(process).peak_megabytes)
        title = "A gang's last pod created to its last bind"
        yield Figure(f"{title}, median", "{:,.0f} ms", 1000 * median(waits))
        yield Figure(f"{title}, p99", "{:,.0f} ms", 1000 * quantiles(waits, n=100, method="inclusive")[-1])

    def idle(self) -> Iterator[Figure]:
        misfits = self._scale.misfit_gangs
        with self._contender.at_its_leanest(self._plane) as process:
            self._settle(process, self._submit())
            yield from self._rest(process, "Nothing happens")
            self._plane.admin.create_many(each for number in range(misfits) for each in misfit_gang(f"misfit-{number}"))
            self._settle(process)
            yield from self._rest(process, f"{misfits:,} gangs cannot fit")

    def check(self) -> None:
        check_outcome(self._plane, bound=(self._scale.running_gangs + self._gangs) * GANG_SIZE)

    def _submit(self) -> list[str]:
        """Creates a PodGroup and then its pods, one by one."""
        self._gangs += 1
        manifests = new_gang(f"new-{self._gangs}")
        self._plane.admin.create(*manifests)
        return pods_of(manifests)

    def _settle(self, process: subprocess.Popen, pods: Collection[str] = ()) -> None:
        self._binds.wait_for(pods, process)
        wait_until_still(self._plane, process, self._scale.still_seconds)

    def _waits(self, process: subprocess.Popen, gangs: int) -> list[float]:
        """No gang waits for the one before it, or each would come at the same point of a scheduler's period."""
        created = []
        for _ in range(gangs):
            created.append((self._submit(), time.monotonic()))
            time.sleep(_SECONDS_BETWEEN_GANGS)
        return [max(self._binds.wait_for(pods, process)) - when for pods, when in created]

    def _rest(self, process: subprocess.Popen, title: str) -> Iterator[Figure]:
        seconds = self._scale.idle_seconds
        writes, before = count_writes(self._plane), usage_of(process)
        time.sleep(seconds)
        yield Figure(
            f"{title}: share of a core", "{:.1%}", (usage_of(process).cpu_seconds - before.cpu_seconds) / seconds
        )
        yield Figure(f"{title}: API writes in {seconds:g} s", "{:,.0f}", count_writes(self._plane) - writes)
