"""The limits that a job sets itself."""

from collections.abc import Iterator

from lahar import objects
from lahar.cluster import Reason, State
from lahar.explanation.causes import cause_of
from lahar.explanation.changes import Change, Edit, Patch, patch_command
from lahar.explanation.levers import Lever
from lahar.explanation.subject import job_of
from lahar.explanation.trials import Trials
from lahar.manifests.groups import MIN_MEMBER_ANNOTATION, NAME_PREFIX
from lahar.manifests.volcano_job import VolcanoJob
from lahar.manifests.workloads import api_group, owner_of
from lahar.objects import Api, Metadata
from lahar.objects.quantity import format_quantity
from lahar.scheduler.reasons import NoNodeFits

_FOLLOWED_OWNERS = ("Deployment", "ReplicaSet", "StatefulSet")
"""The workloads whose group is updated when they change."""


class JobLevers:
    """Made before the first trial, while the cluster is as it stands."""

    def __init__(self, trials: Trials) -> None:
        job = trials.job
        assert job.group
        self._group, self._ready = job.group, job.ready()
        self._requests = [pod.shape.request for pod in job.pods if pod.state is not State.FAILED]
        pods = (each.metadata for each in trials.inputs.objects if isinstance(each, objects.Pod))
        self._owned = next((pod for pod in pods if job_of(pod) == job.key and pod.controller), self._group.metadata)

    def against(self, reason: Reason) -> Iterator[Lever]:
        spec, cause = self._group.spec, cause_of(reason)
        if (values := range(spec.min_member - 1, self._ready, -1)) and not spec.sub_group_policy:
            fitting = self._ready + cause.placed if isinstance(cause, NoNodeFits) else 0
            guess = fitting if fitting in values else values[-1]
            yield Lever("the job's minimum", values, guess, self._minimum, is_concession=True)

    def _minimum(self, pods: int) -> Change:
        spec: Patch = {"minMember": pods}
        if stated := self._group.spec.min_resources:
            spec["minResources"] = {key: self._scaled(key, amount, pods) for key, amount in stated.items()}
        words = f"Lower the job's minimum from {self._group.spec.min_member:,} pods to {pods:,}, if it can work so"
        annotations = {"annotations": {MIN_MEMBER_ANNOTATION: str(pods)}}
        return self._change(words, {"spec": spec}, {"spec": {"minAvailable": pods}}, {"metadata": annotations})

    def _scaled(self, key: str, amount: int, pods: int) -> str:
        """The part of an amount in `minResources` that falls to so many of the largest pods."""
        resource, minimum = key.removeprefix("requests.").removeprefix("limits."), self._group.spec.min_member
        asks = sorted((request[resource] for request in self._requests), reverse=True)
        is_known = len(asks) >= minimum and asks[0]
        part, whole = (sum(asks[:pods]), sum(asks[:minimum])) if is_known else (pods, minimum)
        return format_quantity(key, -(-amount * part // whole))

    def _change(self, words: str, patch: Patch, of_volcano_job: Patch | None, of_workload: Patch | None) -> Change:
        """A controller would undo an edit of its group, so the command goes to the workload where that is known."""
        group, owner = self._group, owner_of(self._owned)
        if owner is None or group.metadata.controller is None:
            return Change.by_patch(words, group, patch)
        is_ours = group.metadata.name.startswith(NAME_PREFIX)
        if (owner.group, owner.kind) == (api_group(VolcanoJob.api.api_version), VolcanoJob.api.kind):
            theirs = of_volcano_job
        else:
            theirs = of_workload if is_ours and owner.kind in _FOLLOWED_OWNERS else None
        if theirs is None:
            warning = "" if is_ours else f" (and in {owner.kind} {owner.key}, which may set it back)"
            return Change.by_patch(words + warning, group, patch)
        target = Metadata(owner.key.partition("/")[2], group.metadata.namespace)
        return Change(
            words, [patch_command(Api(f"{owner.group}/", owner.kind, ""), target, theirs)], [Edit(group, patch)]
        )
