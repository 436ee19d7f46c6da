"""Generated traces. The same seed gives the same text."""

import random
from collections.abc import Iterator

HOUR = 3600

_GPU_JOBS = (
    # How common, pods, CPUs and GPUs of each, and the median run time.
    (46, 1, 8, 1, 1.5 * HOUR),
    (12, 1, 16, 2, 1.5 * HOUR),
    (8, 1, 32, 4, 2 * HOUR),
    (6, 1, 60, 8, 2 * HOUR),
    (3, 2, 60, 8, 2 * HOUR),
    (3, 4, 60, 8, 2 * HOUR),
    (22, 2, 16, 0, 1.5 * HOUR),
)
_DEADLINE = 220
"""From this job on they come three times as fast."""
_SWEEP = range(30, 90)
"""The jobs that one team submits at once."""


def gpu_jobs(seed: int = 1, jobs: int = 360) -> Iterator[str]:
    """CSV for examples/gpu-cluster. Two teams submit a mix, a third floods the cluster, and then a deadline comes."""
    dice, now = random.Random(seed), 0.0
    yield "arrival,duration,estimate,queue,pods,cpu,gpus\n"
    for number in range(jobs):
        if number in _SWEEP:
            team, pods, cpus, gpus, median = "search", 1, 16, 2, 8 * HOUR
        else:
            now += dice.expovariate(1 / (200 if number >= _DEADLINE else 600))
            team = "vision" if number >= _DEADLINE else dice.choice(("vision", "speech"))
            [(_, pods, cpus, gpus, median)] = dice.choices(_GPU_JOBS, [kind[0] for kind in _GPU_JOBS])
        duration = min(median * dice.lognormvariate(0, 0.6), 12 * HOUR)
        hours = duration * dice.uniform(1.1, 2.5) // HOUR + 1
        yield f"{now:.0f},{duration:.0f},{hours:.0f}h,{team},{pods},{cpus},{gpus}\n"


def supercomputer_jobs(seed: int = 1, jobs: int = 28_481) -> Iterator[str]:
    """SWF of about the size and load of KTH-SP2: 100 nodes, 8 processors to a job, 70% busy."""
    dice, now = random.Random(seed), 0.0
    yield "; MaxProcs: 100\n"
    for number in range(1, jobs + 1):
        now += dice.expovariate(1 / 1000)
        [size] = dice.choices((1, 2, 3, 4, 5, 8, 12, 16, 32, 64, 100), (33, 10, 4, 15, 6, 11, 5, 9, 5, 1.6, 0.4))
        ran = min(1150 * dice.lognormvariate(0, 2.2), 60 * HOUR) + 1
        asked = min(ran * dice.uniform(1, 4) + 600, 61 * HOUR)
        yield f"{number} {now:.0f} -1 {ran:.0f} {size} -1 -1 {size} {asked:.0f} -1 1{' -1' * 7}\n"


def odd_jobs(jobs: int, seed: int = 1) -> Iterator[str]:
    """CSV in which ten teams submit jobs of odd sizes far faster than they end, a tenth of them of a high priority."""
    dice = random.Random(seed)
    yield "arrival,duration,estimate,queue,priority,pods,cpu,memory,gpus\n"
    for second in range(jobs):
        duration, priority = round(dice.lognormvariate(8, 1)) + 60, 100 if dice.random() < 0.1 else 0
        gpus, pods = dice.choice((1, 1, 1, 2, 4, 8)), dice.choice((1, 1, 1, 2, 4))
        size = f"{gpus * dice.randint(500, 7000)}m,{gpus * dice.randint(1000, 60_000)}Mi,{gpus}"
        yield f"{second},{duration},{2 * duration},team-{dice.randrange(10)},{priority},{pods},{size}\n"
