"""A user's plugin and a user's action, for the generator. They do arbitrary things, through the public names alone.

Each choice is a checksum of a name, so that every world makes the same one.
"""

from zlib import crc32

from lahar.plugin import Action, Plugin, Reason, Vote


def is_one_in(count, name):
    return crc32(name.encode()) % count == 0


class Whim(Reason, frozen=True):
    code = "Whim"

    def __str__(self):
        return "its name was drawn"


class Whims(Plugin):
    """Orders jobs, filters nodes, guards pods, objects to preemptors, and evicts or moves pods."""

    name = "whims"

    def begin(self, cluster):
        self.cluster = cluster

    def job_order(self, job):
        return (is_one_in(3, job.key),)

    def trait(self, pod):
        return is_one_in(2, pod.key)

    def filter_node(self, shape, node):
        return not (shape.trait(self) and node.name == "n3")

    def guard(self, victims, for_queue):
        return Whim() if any(is_guarded(pod.key) for pod in victims) else None

    def preempt_ground(self, claim, victims):
        return Vote.REJECT if is_one_in(5, claim.job.key) else Vote.ABSTAIN

    def shuffle_period(self):
        return 15

    def shuffle(self, sweep):
        for node in self.cluster.nodes:
            for pod in sweep.running_on(node):
                if is_one_in(6, f"evict {pod.key}"):
                    sweep.evict(pod, Whim(), with_gang=True)
                elif is_one_in(6, f"move {pod.key}"):
                    sweep.move(pod, Whim(), self.cluster.nodes.is_open())


def is_guarded(pod_key):
    return is_one_in(9, pod_key)


class Meddle(Action):
    """Starts some jobs in one zone. If it `evicts`, it also takes some running pods."""

    name = "meddle"
    evicts: bool = False

    def act(self, cycle):
        for job in cycle.waiting():
            if is_one_in(2, job.key):
                cycle.start(job, on=cycle.cluster.nodes.label_in("zone", ["a"]))
        if self.evicts:
            for node in cycle.cluster.nodes:
                for pod in cycle.running_on(node):
                    if is_one_in(7, pod.key):
                        cycle.evict(pod, Whim(), with_gang=is_one_in(2, pod.key))
