"""Compares the greedy victim search with an exhaustive one, on small random clusters."""

from collections import Counter
from collections.abc import Iterator

from tests.scheduler.contests import Contest

CONTESTS = 4000
_OUTCOMES = ("the best victims", "more work lost", "more jobs stopped", "a higher job priority", "a missed start")


def verdict(contest: Contest) -> str | None:
    """None if the claimant needs no victim, or cannot start with any."""
    best, outcome = contest.least_harm(), contest.decide()
    if best is None or outcome.binds:
        assert not outcome.victims
        return None
    if not outcome.victims:
        return "a missed start"
    harm = contest.harm(set(outcome.victims))
    assert harm >= best
    worse_in = [what for what, ours, least in zip(_OUTCOMES[3:0:-1], harm, best, strict=True) if ours != least]
    return worse_in[0] if worse_in else "the best victims"


def measure() -> Iterator[str]:
    verdicts = Counter(filter(None, map(verdict, map(Contest, range(CONTESTS)))))
    yield f"Of {CONTESTS:,} clusters, evictions could start the claimant in {verdicts.total():,}.\n"
    yield "| Lahar's choice | Clusters | Share |\n|---|--:|--:|"
    for outcome in _OUTCOMES:
        yield f"| {outcome} | {verdicts[outcome]:,} | {verdicts[outcome] / verdicts.total():.1%} |"
