"""What the agent's tests have in common."""

from lahar.agent_plugin import Offender, Plugin
from testbed import builders
from testbed.budgets import READY
from testbed.machine import MI
from tests.agent.bench import BATCH

TAINT = "lahar.sh/memory-pressure"
THEIRS = {"key": "example.com/theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
SHORT = 400 * MI
"""Leaves the node 100Mi under the urgent threshold."""


class Everybody(Plugin):
    name = "everybody"
    forced: bool = False

    def offenders(self, sample):
        return [Offender(pod, "it is there", is_forced=self.forced) for pod in sample.pods]


def taints(admin):
    return {taint["key"] for taint in admin.get("Node", "n")["spec"].get("taints", ())}


def create_pod(admin, name, *, batch=True, app=None, **fields):
    manifest = builders.pod(
        name, on="n", labels={"app": app or name}, annotations=BATCH if batch else {}, status=READY, **fields
    )
    return admin.create(manifest)[0]["metadata"]["uid"]
