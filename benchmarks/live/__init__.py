"""Lahar, its peers and a bare client, in turn and on the same objects, against a real API server."""

from collections.abc import Collection, Iterator
from pathlib import Path

from benchmarks.live import backlog, claims, messy, quiet, volcano_job
from benchmarks.live.clusters import Scale
from benchmarks.live.contenders import batch_schedulers, hasty_peers, schedulers

NAMES = ("backlog", "claims-backlog", "volcano-job", *quiet.NAMES)
MESSY_NAMES = messy.NAMES

_FULL_SCALE = Scale()


def measure(runs: int, volcano: Path | None, names: Collection[str], scale: Scale = _FULL_SCALE) -> Iterator[str]:
    """Runs the live benchmarks. `volcano` is the path of `vc-scheduler`."""
    if "backlog" in names:
        yield from backlog.measure(runs, schedulers(volcano) + hasty_peers(volcano), scale)
    if "claims-backlog" in names:
        yield from claims.measure(runs, schedulers(None) + hasty_peers(None), scale)
    if "volcano-job" in names:
        yield from volcano_job.measure(runs, volcano, scale)
    if any(name in names for name in quiet.NAMES):
        yield from quiet.measure(runs, schedulers(volcano), scale, names)
    if any(name in names for name in messy.NAMES):
        yield from messy.measure(batch_schedulers(volcano), scale, names)
