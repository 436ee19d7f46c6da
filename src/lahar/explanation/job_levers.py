"""The limits that a job sets itself."""

from collections.abc import Iterator
from itertools import starmap
from math import ceil, isfinite

from lahar import objects
from lahar.cluster import Reason, State
from lahar.cluster.job import Subgroup
from lahar.cluster.podgroups import podgroup_of
from lahar.explanation.causes import cause_of
from lahar.explanation.changes import Change, Edit, Patch, patch_command
from lahar.explanation.levers import Lever
from lahar.explanation.trials import Trials
from lahar.manifests.groups import MIN_MEMBER_ANNOTATION, NAME_PREFIX
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.manifests.workloads import api_group, owner_of
from lahar.objects import Api, Metadata
from lahar.objects.duration import Duration
from lahar.objects.quantity import format_quantity, resource_of
from lahar.objects.volcano import RUNTIME_ANNOTATION, group_key_of
from lahar.scheduler.model.reasons import NoNodeFits
from lahar.scheduler.placement.reasons import NoDomain, NoDomainFits
from lahar.scheduler.reservations.reasons import HeldBack

_VOLCANO_JOB = (api_group(VolcanoJobWorkload.api.api_version), VolcanoJobWorkload.api.kind)
_FOLLOWED_OWNERS = ("Deployment", "ReplicaSet", "StatefulSet")
"""The workloads whose group is updated when they change."""


class JobLevers:
    """Made before the first trial, while the cluster is as it stands."""

    def __init__(self, trials: Trials) -> None:
        job = trials.job
        group = podgroup_of(job)
        assert group
        self._group, self._ready = group, job.ready()
        self._now = trials.inputs.now
        self._network = trials.scheduler.inspect(trials.cluster).network
        self._requests = [pod.shape.request for pod in job.pods if pod.state is not State.FAILED]
        pods = (each.metadata for each in trials.inputs.objects if isinstance(each, objects.Pod))
        owned = next((pod for pod in pods if group_key_of(pod) == job.key and pod.controller), self._group.metadata)
        self._owner = owner = owner_of(owned)
        self._is_volcano_job = owner is not None and (owner.group, owner.kind) == _VOLCANO_JOB

    def against(self, reason: Reason) -> Iterator[Lever]:
        cause = cause_of(reason)
        if isinstance(cause, HeldBack) and isfinite(cause.until):
            yield from self._run_times(cause.until - self._now)
        if isinstance(cause, NoDomain):
            yield from self._tiers(cause.subgroup)
        for confinement in reversed(cause.confinements) if isinstance(cause, NoDomainFits) else ():
            yield from self._tiers(confinement.subgroup)
        yield from self._minimums(self._ready + cause.placed if isinstance(cause, NoNodeFits) else 0)

    def _run_times(self, window: float) -> Iterator[Lever]:
        """In minutes."""

        def change(minutes: int) -> Change:
            runtime = str(Duration(60 * minutes))
            words = f"State a run time of {runtime}, if it can finish in that (the gap shrinks as time passes)"
            return Change.by_patch(words, self._group, {"metadata": {"annotations": {RUNTIME_ANNOTATION: runtime}}})

        if values := range(int(window // 60), 0, -1):
            yield Lever("the job's run time", values, values[0], change, is_concession=True)

    def _tiers(self, subgroup: Subgroup | None) -> Iterator[Lever]:
        topology = subgroup.policy.topology if subgroup else self._group.spec.network_topology
        if not (topology and topology.is_limit):
            return
        network, limit = self._network, topology.highest_tier_allowed
        limit = network.tiers_by_name.get(topology.highest_tier_name, 0) if limit is None else limit
        whose = f"each subgroup of {subgroup.policy.name}" if subgroup else "the job"

        def change(tier: int) -> Change:
            words = f"Let {whose} spread over {network.describe(tier)}, not {network.describe(limit)}"
            wider: Patch = {"highestTierAllowed": tier}
            merged = {"networkTopology": wider | ({"highestTierName": None} if topology.highest_tier_name else {})}
            if not subgroup:
                return self._change(words, {"spec": merged})
            at = subgroup.policy.position
            operation = _replacing(f"subGroupPolicy/{at}/networkTopology", wider | {"mode": "hard"})
            return self._change(words, {"spec": {"subGroupPolicy": {at: merged}}}, operations=[operation])

        if tiers := sorted({tier for tier in network.tiers.tolist() if tier > limit}):
            yield Lever(f"the tier of {whose}", tiers, tiers[0], change, is_concession=True)

    def _minimums(self, fitting: int) -> Iterator[Lever]:
        """In pods. A job of subgroups gives up whole ones."""
        spec, step = self._group.spec, 1
        match spec.sub_group_policy:
            case ():
                values = range(spec.min_member - 1, self._ready, -1)
            case (policy,):
                step = max(policy.sub_group_size, 1)
                values = range(spec.min_member - step, self._ready, -step)[: max(policy.min_sub_groups - 1, 0)]
            case _:
                return
        if values:
            guess = values[min(max(ceil((values[0] - fitting) / step), 0), len(values) - 1)]
            yield Lever("the job's minimum", values, guess, self._minimum, is_concession=True)

    def _minimum(self, pods: int) -> Change:
        stated = self._group.spec
        spec: Patch = {"minMember": pods}
        if stated.min_resources:
            spec["minResources"] = {key: self._scaled(key, each, pods) for key, each in stated.min_resources.items()}
        words = f"Lower the job's minimum from {stated.min_member:,} pods to {pods:,}, if it can work so"
        if len(stated.min_task_member) > 1 and sum(stated.min_task_member.values()) > pods:
            words += " (its roles' minimums would no longer hold)"
        for policy in stated.sub_group_policy:
            fewer = policy.min_sub_groups - (stated.min_member - pods) // max(policy.sub_group_size, 1)
            operations = [*starmap(_replacing, spec.items()), _replacing("subGroupPolicy/0/minSubGroups", fewer)]
            patch = {"spec": spec | {"subGroupPolicy": {0: {"minSubGroups": fewer}}}}
            return self._change(words, patch, operations=operations)
        return self._through_workload(words, {"spec": spec}, pods) or self._change(words, {"spec": spec})

    def _scaled(self, key: str, amount: int, pods: int) -> str:
        """The part of an amount in `minResources` that falls to so many of the largest pods."""
        resource, minimum = resource_of(key), self._group.spec.min_member
        asks = sorted((request[resource] for request in self._requests), reverse=True)
        is_known = len(asks) >= minimum and asks[0]
        part, whole = (sum(asks[:pods]), sum(asks[:minimum])) if is_known else (pods, minimum)
        # Volcano's controller adds pods up afresh, and may take larger ones than it did for the present minimum.
        least = sum(asks[:pods]) if self._is_volcano_job else 0
        return format_quantity(key, max(-(-amount * part // whole), least))

    def _change(self, words: str, patch: Patch, operations: list[Patch] | None = None) -> Change:
        """Only `operations` can change one entry of a list."""
        group = self._group
        if (owner := group.metadata.controller) and not group.metadata.name.startswith(NAME_PREFIX):
            words += f" (also in {owner.kind} {owner.name}, which may set it back)"
        return Change(words, [patch_command(group.api, group.metadata, operations or patch)], [Edit(group, patch)])

    def _through_workload(self, words: str, patch: Patch, minimum: int) -> Change | None:
        """For the workloads whose controller is known to pass a new minimum on to the group."""
        group, owner = self._group, self._owner
        theirs: Patch
        if owner and self._is_volcano_job:
            theirs = {"spec": {"minAvailable": minimum}}
        elif owner and owner.kind in _FOLLOWED_OWNERS and group.metadata.name.startswith(NAME_PREFIX):
            theirs = {"metadata": {"annotations": {MIN_MEMBER_ANNOTATION: str(minimum)}}}
        else:
            return None
        target = Metadata(owner.key.partition("/")[2], group.metadata.namespace)
        return Change(
            words, [patch_command(Api(f"{owner.group}/", owner.kind, ""), target, theirs)], [Edit(group, patch)]
        )


def _replacing(path: str, value: object) -> Patch:
    return {"op": "replace", "path": f"/spec/{path}", "value": value}
