"""Replays of jobs written as rows, with the cluster validated after every cycle."""

import csv
import json
import tempfile
from pathlib import Path

from lahar.cluster import Cluster, validate
from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.simulation.replay import Replay
from lahar.simulation.scenario import ScenarioOptions
from lahar.simulation.traces.job_list import COLUMNS
from lahar.simulation.traces.loading import read_scenario
from tests.scheduler.harness import flatten


def job(name, arrival, duration, **columns):
    return {"name": name, "arrival": arrival, "duration": duration} | columns


def scenario_of(*parts, **options):
    """Each part is a job's row or a manifest."""
    parts = list(flatten(parts))
    with tempfile.TemporaryDirectory() as folder:
        rows, manifests = Path(folder, "jobs.csv"), Path(folder, "cluster.json")
        items = [each for each in parts if "kind" in each]
        manifests.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        with rows.open("w") as file:
            writer = csv.DictWriter(file, COLUMNS)
            writer.writeheader()
            writer.writerows(each for each in parts if "kind" not in each)
        return read_scenario([str(rows), str(manifests)], ScenarioOptions(**options))[0]


def replay_of(scenario, config=DEFAULT, plugins=()):
    cluster = Cluster()
    replay = Replay(scenario, "test", load_configuration(config, (*BUILT_IN, *plugins)).configuration, cluster)
    play = replay.engine.play

    def checked(arrivals):
        for starts in play(arrivals):
            validate(cluster)
            yield starts

    replay.engine.play = checked
    return replay


def replay(*parts, config=DEFAULT, plugins=(), **options):
    return replay_of(scenario_of(*parts, **options), config, plugins).run()


def waits(run):
    return {each.job.removeprefix("default/"): each.wait for each in run.finished}
