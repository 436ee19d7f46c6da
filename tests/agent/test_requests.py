"""The agent's requests to the API server and the kubelet, without the rest of it."""

import asyncio
import json
import time

import pytest

from lahar import kube
from lahar.agent.evictor import BUDGET_ANNOTATION as SPENT, ClusterBudget, SpentError
from lahar.agent.kubelet import Kubelet
from lahar.agent.taints import write_taints
from lahar.objects import Metadata
from testbed.proxy import Answer, Delay
from testbed.summary import disk, serving_summaries, summary
from testbed.waiting import eventually
from tests.agent.scenes import TAINT, THEIRS, taints


async def test_the_kubelet_must_prove_who_it_is_unless_told_otherwise(control_plane, tmp_path):
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", cluster={"tls-server-name": "another"})
    with serving_summaries(lambda: summary(disk(100)), control_plane.certificate, control_plane.key) as address:
        async with kube.connect(kubeconfig, f"https://{address}") as client:
            with pytest.raises(kube.KubeError, match="certificate"):
                await Kubelet(client, "n").summary()
        async with kube.connect(kubeconfig, f"https://{address}", insecure=True) as client:
            assert [*(await Kubelet(client, "n").summary()).disks(100)] == ["nodefs"]
            with pytest.raises(kube.KubeError, match="that of the node n"):
                await Kubelet(client, "other").summary()


async def test_agents_share_one_budget_and_it_fails_closed(admin, control_plane, proxy):
    lease = Metadata("budget", "default")
    async with kube.connect(control_plane.kubeconfig, proxy.url) as client:
        budget = ClusterBudget(client, lease, limit=2, window=600)
        results = await asyncio.gather(*(budget.spend(f"pod-{n}") for n in range(8)), return_exceptions=True)
        winners = {f"pod-{n}" for n, result in enumerate(results) if result is None}
        assert len(winners) == 2
        assert json.loads(admin.get("Lease", "budget")["metadata"]["annotations"][SPENT]).keys() == winners
        await budget.spend(min(winners))
        with pytest.raises(SpentError):
            await budget.spend("late")
        admin.patch("Lease", "budget", {"metadata": {"annotations": {SPENT: '{"a": 1, "b": 2}'}}})
        await budget.spend("late")
        proxy.inject(Answer(403), "^PATCH")
        with pytest.raises(kube.ApiError):
            await budget.spend("forbidden")
        admin.patch("Lease", "budget", {"metadata": {"annotations": {SPENT: "?"}}})
        with pytest.raises(kube.KubeError, match="is broken"):
            await budget.spend("blind")


async def test_a_taint_that_another_writes_meanwhile_is_kept_and_stays_theirs(admin, control_plane, proxy, node):
    volcano = {"key": "volcano.sh/offline-job-evicting", "effect": "NoSchedule"}
    async with kube.connect(control_plane.kubeconfig, proxy.url) as client:
        proxy.inject(Delay(0.3), "^PATCH")
        wanted = dict.fromkeys((TAINT, volcano["key"]), time.time() + 60)
        writing = asyncio.create_task(write_taints(client, Metadata("n"), wanted))
        await asyncio.to_thread(eventually, lambda: proxy.count("^PATCH"))
        admin.patch("Node", "n", {"spec": {"taints": [THEIRS]}})
        await writing
        assert taints(admin) == {THEIRS["key"], *wanted}
        await write_taints(client, Metadata("n"), {})
        admin.patch("Node", "n", {"spec": {"taints": [volcano]}})
        for taints_wanted in (wanted, {}):
            await write_taints(client, Metadata("n"), taints_wanted)
    assert taints(admin) == {volcano["key"]}
