"""`lahar run` as a process, and the cluster as a user sees it."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from lahar.objects.volcano import EVICTING_ANNOTATION
from testbed import builders
from testbed.waiting import eventually

ROOT = Path(__file__).resolve().parents[2]
LAHAR = (sys.executable, "-m", "lahar")
RUN = (*LAHAR, "run", "--page-address=none")
WRITES = "^(POST|PATCH|PUT|DELETE) "


def bare_environment(home):
    """No test may find the cluster of whoever runs it."""
    return {name: value for name, value in os.environ.items() if not name.startswith("KUBE")} | {
        "HOME": str(home),
        "DEBUG_SOCKET_DIR": str(home),
    }


class Process:
    def __init__(self, command, environment, log):
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(command, env=environment, cwd=ROOT, stdout=output, stderr=output)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        eventually(lambda: self._process.poll() is not None or text in self.log, f"{text!r} in the log")
        assert text in self.log

    def forget_log(self):
        """For a test that means to leave a traceback in it."""
        self.kill()
        self._log.write_text("")

    def page(self, token=None):
        """Needs `--enable-metrics`."""
        self.wait_for("/metrics")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return urllib3.request("GET", re.search(r"serving (\S+/metrics)", self.log)[1], headers=headers).data.decode()

    def metric(self, name, **labels):
        """A count that has not begun is 0."""
        page = self.page()
        samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def wait_metric(self, name, value, **labels):
        eventually(lambda: self.metric(name, **labels) == value, f"{name} {labels} to be {value}")

    def send(self, number):
        self._process.send_signal(number)

    def exit_status(self):
        return self._process.wait(timeout=60)

    def stop(self):
        self.send(signal.SIGTERM)
        return self.exit_status()

    def kill(self):
        self._process.kill()
        self._process.wait()


class View:
    """Methods named `wait_...` return once it is so, and fail the test if it never is."""

    def __init__(self, admin):
        self._admin = admin
        self._markers = 0

    def nodes(self):
        """The node of each bound pod."""
        pods = self._admin.list("Pod")
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"]}

    def staying(self):
        """The bound pods that are not being deleted. A victim frees its room when it ends, before its object goes."""
        pods = (pod for pod in self._admin.list("Pod") if "deletionTimestamp" not in pod["metadata"])
        return {pod["metadata"]["name"] for pod in pods if "nodeName" in pod["spec"]}

    def terminating(self):
        return {pod["metadata"]["name"] for pod in self._admin.list("Pod") if "deletionTimestamp" in pod["metadata"]}

    def nominations(self):
        """Returns the nominated node of each pod that waits."""
        waiting = (pod for pod in self._admin.list("Pod") if "nodeName" not in pod["spec"])
        return {pod["metadata"]["name"]: node for pod in waiting if (node := pod["status"].get("nominatedNodeName"))}

    def is_marked(self, group):
        return EVICTING_ANNOTATION in self._admin.get("PodGroup", group)["metadata"].get("annotations", ())

    def status(self, kind, name):
        return self._admin.get(kind, name).get("status", {})

    def conditions(self, kind, name):
        return {each["type"]: each for each in self.status(kind, name).get("conditions", ())}

    def events(self, name):
        """The reason and the message of each, oldest first."""
        found = [event for event in self._admin.list("v1/Event") if event["involvedObject"].get("name") == name]
        return [
            (event["reason"], event["message"]) for event in sorted(found, key=lambda event: event["eventTime"] or "")
        ]

    def wait_bound(self, *pods):
        eventually(lambda: self.nodes().keys() >= set(pods), f"the binds of {pods}")

    def wait_terminating(self, *pods):
        eventually(lambda: self.terminating() >= set(pods), f"the deletion of {pods}")

    def wait_status(self, kind, name, **fields):
        def shown():
            status = self.status(kind, name)
            return all(status.get(field) == value for field, value in fields.items())

        eventually(shown, f"{kind} {name} to show {fields}")

    def wait_reason(self, kind, name, reason):
        """Returns the condition that has it."""

        def with_reason():
            return next((each for each in self.conditions(kind, name).values() if each.get("reason") == reason), None)

        return eventually(with_reason, f"{kind} {name} to say {reason}")

    def wait_message(self, kind, name, text):
        eventually(lambda: text in str(self.conditions(kind, name)), f"{kind} {name} to say {text!r}")

    def wait_event(self, name, reason):
        """Returns its message."""
        return eventually(lambda: dict(self.events(name)).get(reason), f"a {reason} Event on {name}")

    def wait_caught_up(self):
        """Status and Events are sent in order, so when a new marker has both, whatever was due before has been sent."""
        self._markers += 1
        name = f"marker-{self._markers}"
        self._admin.create(builders.group(name, queue="nowhere"))
        self.wait_event(name, "Unschedulable")
