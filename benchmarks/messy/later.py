"""A long-lived scheduler with a calm backlog, at the scale given. Prints how long each pod's end costs it."""

import json
import sys

from benchmarks.messy.builder import NOW
from benchmarks.messy.clusters import CLUSTERS
from benchmarks.standing import Standing
from lahar.cluster.events import ObjectDeleted
from lahar.objects import Pod

ROUNDS = 10


def main(scale: float) -> None:
    backlog = CLUSTERS["calm-backlog"]
    manifests = backlog.manifests(scale)
    world = Standing(backlog.config, NOW.timestamp())
    world.apply(*manifests)
    world.settle()  # Its victims never leave, as some pods of a real cluster are always terminating.
    running = [each["metadata"]["name"] for each in manifests if each["kind"] == "Pod" and "nodeName" in each["spec"]]
    seconds = []
    for name in running[:: len(running) // ROUNDS]:
        world.cluster.apply(ObjectDeleted(Pod, f"default/{name}"))
        seconds.append(world.settle(after=1))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(float(sys.argv[1]))
