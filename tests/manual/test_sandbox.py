"""`make sandbox`, and the first page of the manual, which is followed on it."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lahar.manifests import InputError
from testbed import builders
from testbed.lifetimes import Ending, ending_of
from testbed.sandbox import read_nodes
from testbed.waiting import eventually
from tests.commands import dump
from tests.manual import pages
from tests.manual.not_run import stand_in_for
from tests.service.harness import ROOT, bare_environment

_PACKING = "actions: allocate\ntiers: [plugins: [{name: gang}, {name: predicates}, {name: binpack}]]"
_ONLY_LOOKS = ("kubectl get", "lahar ")


class Sandbox:
    """A sandbox, and a second terminal into which the lines that it printed have been pasted."""

    def __init__(self, process, home):
        self.process, self._home = process, home
        process.wait_for("INFO scheduling")
        self._pasted = "\n".join(re.findall(r"^ +((?:export|alias) .*)", process.log, re.MULTILINE))
        self.folder = Path(self.run('echo "$KUBECONFIG"').strip()).parent

    def run(self, command):
        shell = ["bash", "-e", "-O", "expand_aliases", "-c", f"{self._pasted}\n{command}"]
        environment = bare_environment(self._home) | {"CLONE": str(ROOT)}
        done = subprocess.run(shell, cwd=ROOT, env=environment, input="", capture_output=True, text=True)
        return done.stdout if done.returncode == 0 else f"failed: {done.stdout}{done.stderr}"

    def programs(self):
        """Returns the command line of each of its programs. All of them name its folder."""
        listed = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True).stdout
        return [line for line in listed.splitlines() if str(self.folder) in line]


@pytest.fixture
def start(binaries, spawn, tmp_path):
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    return lambda *flags: Sandbox(
        spawn(sys.executable, "-m", "testbed.sandbox", *flags, XDG_CACHE_HOME=cache), tmp_path
    )


def test_the_first_page_leads_to_a_running_gang_and_ctrl_c_leaves_nothing(start):
    sandbox = start()
    for shown in pages.commands("start.md"):
        command = stand_in_for(shown.command) or shown.command
        if command.startswith(_ONLY_LOOKS):  # The page tells a reader who is too quick to ask again.
            eventually(lambda: shown.agrees_with(sandbox.run(command)), f"what the page shows for {command}")  # noqa: B023
        else:
            printed = sandbox.run(command)
            assert (printed.startswith("failed"), shown.agrees_with(printed)) == (False, True), (command, printed)
    assert len(sandbox.programs()) == 7
    sandbox.process.send(signal.SIGINT)
    assert (sandbox.process.exit_status(), sandbox.programs(), sandbox.folder.exists()) == (0, [], False)


def test_it_takes_nodes_and_a_configuration_and_leaves_nothing_even_if_it_is_killed(start, tmp_path):
    (configuration := tmp_path / "scheduler.yaml").write_text(_PACKING)
    sandbox = start(f"--nodes={ROOT / 'examples/gpu-cluster'}", f"--config={configuration}")
    assert len(sandbox.run("kubectl get nodes -o name").split()) == 22
    sandbox.run("kubectl apply -f examples/gang.yaml; kubectl run fails --image=a --restart=Never -- sh -c 'exit 3'")
    eventually(lambda: sandbox.run("kubectl get pod fails -o jsonpath={..exitCode}") == "3", "a pod to fail")
    assert "condition met" in sandbox.run("kubectl wait podgroup/training --for=jsonpath={.status.running}=4")
    # Volcano's default configuration would have spread the gang over four nodes.
    assert len(set(sandbox.run("kubectl get pods -l '!run' -o jsonpath={..nodeName}").split())) == 2
    configuration.write_text(_PACKING.replace("binpack", "binpak"))
    eventually(lambda: "binpak" in sandbox.run("lahar plan --cluster 2>&1"), "commands to see the new configuration")
    sandbox.process.kill()
    eventually(lambda: not (sandbox.programs() or sandbox.folder.exists()), "everything to go")


def test_a_real_nodes_address_is_not_copied(tmp_path):
    taints = [{"key": "gpu", "value": "", "effect": "NoSchedule"}]
    status = {"addresses": [{"type": "Hostname", "address": "real.invalid"}]}
    real = builders.node("a", gpu=8, ready=False, spec={"taints": taints}, status=status)
    (file := tmp_path / "nodes.json").write_text(dump(real, builders.queue()))
    [node] = read_nodes(str(file))
    assert (node["status"], node["spec"]["taints"]) == (builders.node("a", gpu=8, ready=False)["status"], taints)
    file.write_text(dump(builders.queue()))
    with pytest.raises(InputError, match="holds no Node"):
        read_nodes(str(file))


@pytest.mark.parametrize(
    ("command", "spec", "duration", "ending"),
    [
        ("sleep 30", {}, None, Ending(30)),
        ("sh -c sleep 1.5; sleep 2m; exit 3", {}, None, Ending(121.5, 3)),
        ("sh -c exit 1", {}, None, Ending(0, 1)),
        ("python train.py", {}, None, Ending(60)),
        ("python train.py", {}, "soon", Ending(60)),
        ("sleep infinity", {}, None, None),
        ("sleep 30", {"restartPolicy": "Always"}, None, None),
        ("sleep 30", {"restartPolicy": "Always"}, "90s", Ending(90)),
        ("sleep 30", {"restartPolicy": "OnFailure"}, None, Ending(30)),
        ("sh -c exit 1", {"restartPolicy": "OnFailure"}, None, None),
        ("sleep 30", {"activeDeadlineSeconds": 5}, None, Ending(5, 137, "DeadlineExceeded")),
    ],
)
def test_when_a_pod_ends(command, spec, duration, ending):
    metadata = {"annotations": {"lahar.sh/duration": duration}} if duration else {}
    spec = {"containers": [{"args": command.split()}], "restartPolicy": "Never"} | spec
    assert ending_of({"metadata": metadata, "spec": spec}) == ending
