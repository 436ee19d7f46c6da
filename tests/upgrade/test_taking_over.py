"""Release 0.1.0 is killed in the middle of its work, its chart is upgraded, and today's scheduler takes over.

The release's own code and chart come from git, so this test is skipped where the history is absent.
"""

import shutil
import signal
import subprocess

import pytest

from lahar.crds import crd_text
from testbed.audit import auditor
from testbed.builders import HOSTNAME, gang, namespace, node, pod, priority_class, queue
from testbed.control_plane import control_plane
from testbed.helm import CHART, NAMESPACE, helm
from testbed.provisioner import CONTROLLERS, Provisioner
from testbed.proxy import ALWAYS, DELETES, Answer, proxy
from testbed.storage import ZONE, gang_with_claims, storage_class
from testbed.waiting import eventually
from tests.service.harness import ROOT, RUN, WRITES, View
from tests.upgrade.release import tutorials_plugin

RELEASE = "cf3bccb"
POOLS = ("half", "whole", "disk")
CONFIGURATION = """
actions: enqueue, allocate, preempt
tiers:
  - plugins: [{name: priority}, {name: gang, enablePreemptable: false}]
  - plugins: [{name: predicates}, {name: express}]
"""


@pytest.fixture
def release(tmp_path_factory):
    """Returns a folder with the release's source and chart."""
    command = ["git", "-C", ROOT, "archive", RELEASE, "src", "deploy"]
    if not shutil.which("git") or (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"this copy of the project does not have the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def in_pool(pool, **spec):
    return {"spec": {"nodeSelector": {"pool": pool}} | spec}


def cluster():
    """Builds one pool of nodes for each piece of work that is to be cut off.

    Each preemptor has two nodes with a running gang to choose from, so a second eviction would be possible.
    """
    yield from (priority_class("high", 1000), queue(), storage_class("made"))
    for pool in ("half", "whole"):
        for name in (f"{pool}-a", f"{pool}-b"):
            yield node(name, labels={"pool": pool}, gpu=8)
            yield from gang(f"on-{name}", 2, on=name, gpu=4)
        yield from gang(f"for-{pool}", 2, gpu=4, group_fields={"priorityClassName": "high"}, **in_pool(pool))
    yield from (node(f"disk-{zone}", labels={"pool": "disk", ZONE: zone}, gpu=1) for zone in "ab")
    yield from gang_with_claims("train", 2, of="made", gpu=1)
    yield node("express", labels={"lane": "express"}, cpu=1)
    yield from gang("long", 1, cpu=1, spec={"nodeSelector": {HOSTNAME: "express"}})
    yield pod("plain", cpu=1, **in_pool("disk"))


def uids_of_groups(admin):
    return {each["metadata"]["uid"] for each in admin.list("PodGroup")}


def has_todays_crds(admin):
    return "topologyAffinity" in str(admin.get("CustomResourceDefinition", "podgroups.scheduling.volcano.sh")["spec"])


def test_it_finishes_preemptions_and_a_wait_for_volumes_under_old_and_new_crds(release, binaries, spawn, tmp_path):
    with (
        control_plane(tmp_path / "plane", []) as plane,
        plane.component("kube-controller-manager", CONTROLLERS),
        proxy(plane) as front,
    ):
        admin, view, provisioner = plane.admin, View(plane.admin), Provisioner(plane.admin)
        on_cluster = f"--kubeconfig={plane.kubeconfig}"
        admin.create(namespace(NAMESPACE))
        (configuration := tmp_path / "scheduler.conf").write_text(CONFIGURATION)
        helm("install", "lahar", release / "deploy/chart", on_cluster, f"--set-file=configuration={configuration}")
        kubeconfig = plane.write_kubeconfig(tmp_path / "account", user={"token": admin.token_of("lahar", NAMESPACE)})
        command = (
            *(*RUN, f"--kubeconfig={kubeconfig}", f"--master={front.url}", "--leader-elect=false"),
            *(f"--scheduler-conf={configuration}", tutorials_plugin(tmp_path), f"--cache-dump-dir={tmp_path}"),
        )
        admin.create(*cluster())

        with auditor(plane) as audit:
            # In one pool only the first of a gang's two deletes gets through. In the other both victims are leaving.
            front.inject(Answer(503, retry_after=1), r"^DELETE .*/on-half-.-1$", times=ALWAYS)
            old = spawn(*command, PYTHONPATH=str(release / "src"))
            view.wait_bound("plain")
            eventually(lambda: len(view.terminating()) == 3 and len(view.nominations()) == 6, "the work to be begun")
            provisioner.asked("train-1")
            provisioner.provision("train-0")
            old.send(signal.SIGUSR1)  # This is how `recorded/snapshot.json` was made.
            old.wait_for("dumped the state")
            old.kill()
            front.wait_until_answered(DELETES)
            front.heal()
            nominated = view.nominations()
            half, whole = (f"on-{nominated[f'for-{pool}-0']}" for pool in ("half", "whole"))
            assert (view.terminating(), view.is_marked(half)) == ({f"{half}-0", f"{whole}-0", f"{whole}-1"}, True)
            assert "lahar.sh/queue" not in admin.get("Pod", "plain")["metadata"]["annotations"], "this is not 0.1.0"
            groups = uids_of_groups(admin)

            # The upgrade leaves the release's CRDs in place. The rivals would take any room that is no longer kept.
            helm("upgrade", "lahar", CHART, on_cluster, "--reuse-values")
            assert not has_todays_crds(admin)
            admin.create(*(each for pool in POOLS for each in gang(f"rival-{pool}", 1, gpu=1, **in_pool(pool))))
            admin.delete("Pod", f"{whole}-0", force=True)
            first = spawn(*command)
            view.wait_terminating(f"{half}-1")
            for pool in POOLS:
                view.wait_event(f"rival-{pool}", "Unschedulable")
            assert view.nominations() == nominated
            for victim in (f"{half}-0", f"{half}-1"):
                admin.delete("Pod", victim, force=True)
            view.wait_bound("for-half-0", "for-half-1")
            eventually(lambda: not view.is_marked(half), "the mark to go")
            assert first.stop() == 0

            plane.kubectl("apply", "--filename=-", stdin=crd_text())
            assert has_todays_crds(admin)
            second = spawn(*command)
            second.wait_for("default/train waits for 1 claim")
            assert view.nominations().keys() == {"for-whole-0", "for-whole-1", "train-0", "train-1"}
            admin.delete("Pod", f"{whole}-1", force=True)
            provisioner.provision("train-1")
            view.wait_bound(*nominated)
            view.wait_message("PodGroup", "long", "refused by express")
            audit.check(may_wait={"long"})

        assert view.nodes().items() >= nominated.items()
        assert sorted(audit.victims) == [f"{half}-0", f"{half}-1", f"{whole}-0", f"{whole}-1"]
        assert front.count(f"{WRITES}.*/persistentvolumeclaims/") == 2
        assert uids_of_groups(admin) > groups
        assert len(uids_of_groups(admin) - groups) == len(POOLS)
        assert second.stop() == 0
        assert " ERROR " not in first.log + second.log
