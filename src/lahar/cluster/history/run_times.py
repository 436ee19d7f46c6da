"""Predicts for how long a job will run, from the latest jobs of the same user and size that ran to their ends."""

from statistics import median
from typing import NamedTuple

from lahar.cluster.job import Job
from lahar.objects.history import StoredRuns
from lahar.objects.quantity import CPU
from lahar.objects.resources import NOTHING, Resources

RUNS_REMEMBERED = 3
SHORTEST_PREDICTION = 60.0
"""A job that failed at once says little about the next, and pods take a while to come and go."""

_LONGEST_RUN = 10**8
"""A pod's status can hold any date, and what is stored must stay within the bounds of its format."""
_MOST_PROFILES = 40_000
_ANY_SIZE = ""


class Profile(NamedTuple):
    """The jobs of one profile are expected to run for about as long as each other."""

    user: str
    size: str


class Prediction(NamedTuple):
    """Has the shortest, the median and the longest of the latest run times."""

    shortest: float
    likely: float
    longest: float


def profile_of(job: Job) -> Profile:
    return Profile(job.user, job.remember(Profile, lambda: _size_of(job)))


def _size_of(job: Job) -> str:
    """Describes a job by its minimum of pods, and by their devices or else their CPUs. Memory varies too freely."""
    requests = [job.min_resources] if job.min_resources else {pod.shape.request for pod in job.pods}
    return f"{max(job.spec.min_member, 1)} {max(map(_described, requests), default=_described(NOTHING))}"


def _described(request: Resources) -> str:
    devices = [f"{name}={amount}" for name, amount in sorted(request.items()) if "/" in name]
    return ",".join(devices)[:200] or f"{CPU}={request[CPU]}"


class RunTimes:
    """Has the latest run times of each profile, and of each user's jobs of any size. The oldest profiles go first."""

    def __init__(self) -> None:
        self.version = 0
        """This goes up whenever a prediction changes."""
        self.changed_users: set[str] = set()
        """The predictions for these users have changed. The scheduler empties this set."""
        self._runs: dict[Profile, tuple[tuple[float, ...], Prediction]] = {}

    def predict(self, profile: Profile) -> Prediction | None:
        """Returns None if the user has yet to finish any job. Their other jobs stand in for a size that is new."""
        known = self._runs.get(profile) or self._runs.get(Profile(profile.user, _ANY_SIZE))
        return known[1] if known else None

    def record(self, profile: Profile, seconds: float) -> None:
        for each in (profile, profile._replace(size=_ANY_SIZE)):
            earlier, _ = self._runs.get(each, ((), None))
            self._put(each, (*earlier, round(min(seconds, _LONGEST_RUN))))

    def stored(self) -> list[StoredRuns]:
        return [StoredRuns(*profile, runs) for profile, (runs, _) in self._runs.items()]

    def restore(self, stored: list[StoredRuns]) -> None:
        self.changed_users.update(profile.user for profile in self._runs)
        self.version, self._runs = self.version + 1, {}
        for each in stored:
            self._put(Profile(each.user, each.size), each.seconds)

    def _put(self, profile: Profile, runs: tuple[float, ...]) -> None:
        runs, (_, before) = runs[-RUNS_REMEMBERED:], self._runs.pop(profile, ((), None))
        prediction = Prediction(*[max(each, SHORTEST_PREDICTION) for each in (min(runs), median(runs), max(runs))])
        self._runs[profile] = (runs, prediction)
        if prediction != before:
            self._note_change(profile)
        if len(self._runs) > _MOST_PROFILES:
            self._note_change(oldest := next(iter(self._runs)))
            del self._runs[oldest]

    def _note_change(self, profile: Profile) -> None:
        self.version += 1
        self.changed_users.add(profile.user)


def lengthened(expected: float, ran: float) -> float:
    """Returns the expected run time, doubled as often as a job that has run for so long has outlived it."""
    while expected <= ran:
        expected *= 2
    return expected
