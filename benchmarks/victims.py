"""Compares the searches for nodes and for victims with exhaustive ones, on small random clusters."""

from collections import Counter
from collections.abc import Iterator

from tests.scheduler.contests import Contest
from tests.scheduler.truth import BEST, HARMS, MISSED, MixedCluster

CLUSTERS = 4000


def plain_verdict(seed: int) -> str | None:
    """Returns None if the preemptor needs no victim, or cannot start with any."""
    contest = Contest(seed)
    best, outcome = contest.least_harm(), contest.decide()
    if best is None or outcome.binds:
        assert not outcome.victims
        return None
    if not outcome.victims:
        return MISSED
    harm = contest.harm(set(outcome.victims))
    assert harm >= best
    return next((what for what, ours, least in zip(HARMS[1:], harm, best, strict=True) if ours != least), BEST)


def measure() -> Iterator[str]:
    seeds = range(CLUSTERS)
    columns = {
        "Nodes, mixed": (MixedCluster(seed, "place").verdict() for seed in seeds),
        "Victims, mixed": (MixedCluster(seed).verdict() for seed in seeds),
        "Victims, plain": map(plain_verdict, seeds),
    }
    counts = [Counter(filter(None, verdicts)) for verdicts in columns.values()]
    yield f"| Of {CLUSTERS:,} clusters each | {' | '.join(columns)} |\n|---|--:|--:|--:|"
    yield f"| A start was possible | {' | '.join(f'{each.total():,}' for each in counts)} |"
    for verdict in (BEST, *HARMS, MISSED):
        cells = (f"{each[verdict]:,} ({each[verdict] / each.total():.2%})" if each[verdict] else "0" for each in counts)
        yield f"| {verdict.capitalize()} | {' | '.join(cells)} |"
