"""Finds out whether Volcano's Job controller is at work. Two controllers would both count retries, and both kill pods.

It shows in three ways: as a pod, by its Lease, and by what it writes to a job. A tenant can imitate the first and the
last. So a pod counts only if its account has a controller's rights, and a write holds back only the job that it was to.
"""

import asyncio
import logging
import re
import time
from datetime import datetime

from lahar import kube
from lahar.kube.election import LEASE
from lahar.objects import Metadata, Object
from lahar.objects.meta import Struct
from lahar.service.cache import Change, ObjectCache
from lahar.service.job_controller.objects import JobPod, StoredJob

log = logging.getLogger(__name__)

PROGRAM = "vc-controller-manager"
LOOK_EVERY = 3.0
_QUIET_FOR = 30.0
"""A job is left to Volcano for so many seconds after it has written to it."""
_USUAL_NAMESPACE = "volcano-system"
_CONTROLLERS_FLAG = re.compile(r"--controllers[= ]+(\S+)")


class _Container(Struct, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Containers(Struct, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Manager(Object, frozen=True):
    """A pod of Volcano's controller manager, with its flags."""

    spec: _Containers

    @property
    def runs_jobs(self) -> bool:
        line = " ".join(word for each in self.spec.containers for word in each.command + each.args)
        names = [name.strip("'\"") for value in _CONTROLLERS_FLAG.findall(line) for name in value.split(",")]
        stated = next((name for name in names if name.lstrip("+-") == "job-controller"), None)
        return not stated.startswith("-") if stated else not names or "*" in names


class _LeaseSpec(Struct, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class _Lease(Object, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()

    @property
    def is_held(self) -> bool:
        spec = self.spec
        ends = spec.renew_time.timestamp() + spec.lease_duration_seconds if spec.renew_time else 0
        return bool(spec.holder_identity) and time.time() < ends


class VolcanosController:
    """Says whether, and for which jobs, Lahar must stand by."""

    def __init__(self, client: kube.Client, cache: ObjectCache, own_namespace: str) -> None:
        self.evidence: str | None = "it has not been looked for yet"
        """This says what shows that Volcano's Job controller is at work, and is None if nothing does."""
        self._client, self._namespaces = client, sorted({_USUAL_NAMESPACE, own_namespace})
        self._suspects: dict[str, JobPod] = {}
        self._verdicts: dict[str, bool | None] = {}
        """For each suspect's UID, this says whether it runs Jobs. It is None for one that only looks like Volcano."""
        self._written_at: dict[str, float] = {}
        cache.subscribe(JobPod, self._on_pod)
        cache.subscribe(StoredJob, self._on_job)

    def wait_before(self, job: str) -> float:
        """Returns for how many seconds at least the job must be left alone."""
        if self.evidence:
            return LOOK_EVERY
        return max(self._written_at[job] + _QUIET_FOR - time.monotonic(), 0) if job in self._written_at else 0

    async def keep_looking(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            try:
                await self.look()
            except kube.KubeError as error:
                log.warning("cannot tell whether Volcano's Job controller runs: %s", error)

    async def look(self) -> None:
        before, self.evidence = self.evidence, await self._find_evidence()
        if self.evidence and self.evidence != before:
            advice = "Stop it, or give it --controllers=*,-job-controller,-gc-controller"
            log.error("standing by, since Volcano's Job controller is at work: %s. %s", self.evidence, advice)
        elif before and not self.evidence:
            log.info("Volcano's Job controller is not at work")

    def _on_pod(self, change: Change[JobPod]) -> None:
        pod = change.new
        self._suspects.pop(change.key, None)
        if isinstance(pod, JobPod) and pod.metadata.labels.get("app") == "volcano-controller" and not pod.has_ended:
            self._suspects[change.key] = pod

    def _on_job(self, change: Change[StoredJob]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._written_at.pop(change.key, None)
        elif isinstance(old, StoredJob) and isinstance(new, StoredJob) and _writes_to(new) - _writes_to(old):
            if not self.wait_before(change.key):
                log.warning("leaving the job %s alone for now, since Volcano's controller writes to it", change.key)
            if not self.evidence:
                self._written_at[change.key] = time.monotonic()

    async def _find_evidence(self) -> str | None:
        suspects = {pod.metadata.uid: pod for pod in self._suspects.values()}
        self._verdicts = {
            uid: self._verdicts[uid] if uid in self._verdicts else await self._runs_jobs(pod)
            for uid, pod in suspects.items()
        }
        if keys := [suspects[uid].metadata.key for uid, verdict in self._verdicts.items() if verdict]:
            return f"the pod {min(keys)} runs it"
        # A controller manager whose Job controller is off holds the same Lease.
        if False in self._verdicts.values():
            return None
        for namespace in self._namespaces:
            lease = await kube.get(self._client, LEASE, Metadata(PROGRAM, namespace), _Lease)
            if lease and lease.is_held:
                return f"it holds the Lease {lease.metadata.key}"
        return None

    async def _runs_jobs(self, pod: JobPod) -> bool | None:
        account = Metadata(pod.spec.service_account_name or "default", pod.metadata.namespace)
        right = {"group": "batch.volcano.sh", "resource": "jobs", "subresource": "status", "verb": "update"}
        if account.namespace not in self._namespaces and not await kube.may(self._client, account, right):
            return None
        manager = await kube.get(self._client, JobPod.api, pod.metadata, _Manager)
        return manager.runs_jobs if manager else None


def _writes_to(job: StoredJob) -> set[str]:
    return {each.time for each in job.metadata.managed_fields if each.manager == PROGRAM}
