"""Knows which limits could be behind a reason, how far each may be moved, and the commands that move it.

These are only candidates. The search in `changes.py` finds out which of them help, and by how much they must move.
"""

import json
from collections.abc import Iterator
from copy import copy
from functools import reduce
from heapq import nlargest
from itertools import starmap
from math import ceil, isfinite

from lahar import objects
from lahar.cluster import Queue, Reason, State
from lahar.cluster.job import Subgroup
from lahar.cluster.podgroups import podgroup_of
from lahar.cluster.reason import CLUSTER_FULL
from lahar.explanation.changes import AdjustableLimit, Kubectl, LimitChange, create_command, patch_command
from lahar.explanation.room import cause_of, short_resources
from lahar.explanation.simulations import Edit, Patch, Simulations
from lahar.manifests.groups import MIN_MEMBER_ANNOTATION
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.manifests.workloads import api_group, owner_of
from lahar.objects import Api, Metadata, ResourceQuota
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.duration import Duration
from lahar.objects.podgroups import NAME_PREFIX, job_key_of
from lahar.objects.quantity import (
    IN_GROUP,
    MODEL_PREFIX,
    PODS,
    describe_amount,
    format_quantity,
    is_gpu,
    resource_of,
    whole_unit,
)
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import (
    CLOSED_BY_PARENT_ANNOTATION,
    NAMESPACES_ANNOTATION,
    NODE_GROUP_LIMITS_ANNOTATION,
    ROOT_QUEUE,
    RUNTIME_ANNOTATION,
    Command,
)
from lahar.plugins.capacity import Capacity
from lahar.plugins.common.queue_limits import QueueClosed, QueueLimit
from lahar.plugins.nodegroup import NodeGroupLimit
from lahar.plugins.overcommit import ClusterFull, Overcommit
from lahar.plugins.proportion import Proportion
from lahar.plugins.resourcequota import QuotaExceeded
from lahar.scheduler import Configuration
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.actions.consolidate import Consolidate
from lahar.scheduler.config.loader import ActionEntry
from lahar.scheduler.model.reasons import NamespaceNotAllowed, NoNodeFits, OverShare
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.placement.reasons import NoDomain, NoDomainFits
from lahar.scheduler.reservations.reasons import HeldBack

_MOST_OTHER_QUEUES = 2
_HIGHEST_WEIGHT = 65535
_VOLCANO_JOB = (api_group(VolcanoJobWorkload.api.api_version), VolcanoJobWorkload.api.kind)
_FOLLOWED_OWNERS = ("Deployment", "ReplicaSet", "StatefulSet")
"""When a workload of one of these kinds changes, its PodGroup is updated to match."""


class AdjustableLimits:
    """All the limits that could be changed for one job, which asks for the resources `asked`.

    It must be made before the first simulation of a change, because it notes how the cluster stands without one.
    """

    def __init__(self, simulations: Simulations, asked: Resources) -> None:
        self._queues = _OfQueues(simulations, asked)
        self._admission = _OfAdmission(simulations)
        group = podgroup_of(simulations.job)
        self._job = _OfJob(simulations, group) if group else None
        self._configuration = simulations.inputs.configuration

    def behind(self, reason: Reason) -> Iterator[AdjustableLimit]:
        """Yields the limits that could be the cause of this reason. The job's own concessions come last."""
        yield from self._queues.behind(reason)
        yield from self._admission.behind(reason)
        if isinstance(cause_of(reason), NoNodeFits | NoDomainFits):
            yield from _consolidation(self._configuration)
        if self._job:
            yield from self._job.behind(reason)


def _consolidation(configuration: Configuration) -> Iterator[AdjustableLimit]:
    """Yields the change that lets `consolidate` move pods, unless it does so already."""
    actions, evictions, steps = list(configuration.actions), configuration.evictions, []
    kinds = [each.kind for each in actions]
    if Allocate in kinds and Consolidate not in kinds:
        actions.insert(kinds.index(Allocate) + 1, ActionEntry(Consolidate, {}))
        steps.append("add the action consolidate after allocate")
    if evictions.consolidate is not Brake.ON:
        evictions = copy(evictions)
        evictions.consolidate = Brake.ON
        steps.append("set evictions.consolidate to on")
    if steps:
        words = f"Have pods moved to make room: {' and '.join(steps)} in the scheduler's configuration"
        changed = configuration._replace(actions=tuple(actions), evictions=evictions)
        yield AdjustableLimit.of_one_change("consolidation", LimitChange(words, configuration=changed))


class _OfQueues:
    """The limits of the job's own queue, of its ancestors, and of the other queues that take the most room.

    No limit is given a value that the Queue CRD would refuse.
    """

    def __init__(self, simulations: Simulations, asked: Resources) -> None:
        assert simulations.job.queue
        self._queue, self._asked = simulations.job.queue, asked
        self._lineage = (self._queue, *self._queue.ancestors)
        self._capability = {queue: queue.capability for queue in self._lineage}
        self._group_limits = {
            queue.name: limits for queue in self._lineage if not isinstance(limits := queue.node_group_limits, str)
        }
        self._closed = [queue.name for queue in reversed(self._lineage) if not queue.is_open]
        self._total = Resources(simulations.cluster.nodes.total)
        configuration = simulations.inputs.configuration
        self._plugins = [entry.kind for tier in configuration.tiers for entry in tier]
        self._reclaims = any(action.kind.name.endswith("reclaim") for action in configuration.actions)
        self._objects = {
            each.metadata.name: each for each in simulations.inputs.objects if isinstance(each, objects.Queue)
        }
        # This is what each queue outside the lineage uses, together with the queues below it.
        self._others = {
            queue: Resources(queue.allocated) + queue.below
            for name, queue in sorted(simulations.cluster.queues.items())
            if name in self._objects and queue not in self._lineage
        }
        self._allocated = Resources(self._queue.allocated)
        charges, policy = _charges_for(simulations), simulations.scheduler.inspect(simulations.cluster).policy
        self._most_charged = reduce(Resources.at_least, charges, NOTHING)
        self._models = {name: n for name, n in self._most_charged.items() if name.startswith(MODEL_PREFIX)}
        self._asked = asked.at_least(self._models)
        # These limits show in no reason while the nodes are full, but they keep the job from evicting anybody there.
        refusals = (policy.over_limit(self._queue, each) for each in charges)
        self._unseen = list(dict.fromkeys(each for each in refusals if isinstance(each, QueueLimit | NodeGroupLimit)))

    def behind(self, reason: Reason) -> Iterator[AdjustableLimit]:
        cause = cause_of(reason)
        if isinstance(cause, QueueClosed):
            yield self._opening()
        elif isinstance(cause, NamespaceNotAllowed):
            yield self._namespaces(cause)
        elif isinstance(cause, QueueLimit) and reason.code == QueueLimit.code:
            short = cause.needed - cause.left
            # A ceiling that is not a queue's own capability comes from the capability of any queue above it, less what
            # is guaranteed to other queues.
            yield from self._capabilities(cause.resource, short, cause.queue if cause.is_capability else None)
            if not cause.is_capability:
                yield from self._unused_guarantees(cause.resource, short)
        elif isinstance(cause, NodeGroupLimit):
            yield self._in_node_group(cause.queue, cause.resource + IN_GROUP + cause.group, cause.needed - cause.left)
        elif isinstance(cause, HeldBack) and cause.queue:
            yield from self._reserved_in(cause.queue)
        if reason.code == OverShare.code or (self._reclaims and _is_about_room(reason)):
            resources = short_resources(reason) or [name for name, _ in self._asked.scarce_first()]
            for resource in self._keys_of(resources[0]) if resources else ():
                yield from self._own_share(resource)
                yield from self._other_shares(resource)
        for refusal in self._unseen if isinstance(cause, NoNodeFits) else ():
            yield from self.behind(refusal)

    def _reserved_in(self, queue: str) -> Iterator[AdjustableLimit]:
        """Yields the limits of a queue under which room is reserved for another job."""
        for resource, amount in self._asked.scarce_first():
            yield from self._capabilities(resource, amount, queue)
        for key, amount in self._most_charged.items():
            if key in self._group_limits.get(queue, ()):
                yield self._in_node_group(queue, key, amount)

    def _keys_of(self, resource: str) -> list[str]:
        """Returns the keys under which the queues' shares count a resource that is short.

        GPUs and the devices of a claim count under several, and only those that some queue states are worth changing.
        """
        if self._models and (is_gpu(resource) or resource.startswith(CLASS_PREFIX)):
            return [*self._models, resource]
        if not ("/" in resource and any(name.startswith(CLASS_PREFIX) for name in self._asked)):
            return [resource]
        specs = [item.spec for item in self._objects.values()]
        stated = {name for spec in specs for name in (*spec.deserved, *spec.guarantee.resource)}
        return [name for name, _ in self._asked.scarce_first() if "/" in name and name in stated] or [resource]

    def _capabilities(self, resource: str, short: int, only: str | None) -> Iterator[AdjustableLimit]:
        """Yields the capabilities stated by the job's queue and its ancestors, or `only` by the one that is named."""
        for queue in self._lineage:
            stated = self._capability[queue].get(resource)
            if stated is not None and only in (None, queue.name) and queue.name != ROOT_QUEUE:
                farthest = stated + short + self._total[resource]
                yield self._amount(queue, "capability", resource, stated, stated + short, farthest)

    def _unused_guarantees(self, resource: str, short: int) -> Iterator[AdjustableLimit]:
        """Yields the guarantees of the other queues that leave the most of theirs unused."""
        unused = {
            queue: amount
            for queue, used in self._others.items()
            if (amount := self._objects[queue.name].spec.guarantee.resource[resource] - used[resource]) > 0
        }
        for queue in nlargest(_MOST_OTHER_QUEUES, unused, key=unused.__getitem__):
            stated = self._objects[queue.name].spec.guarantee.resource[resource]
            yield self._amount(queue, "guarantee", resource, stated, stated - short, 0)

    def _own_share(self, resource: str) -> Iterator[AdjustableLimit]:
        """Yields what would give the job's queue a larger share: its weight or its `deserved`, as the plugins need."""
        queue, item = self._queue, self._objects[self._queue.name]
        if Proportion in self._plugins and (weight := item.spec.weight) < _HIGHEST_WEIGHT:

            def change(value: int) -> LimitChange:
                words = f"Raise the weight of queue {queue.name} from {weight} to {value}"
                return LimitChange.by_patch(words, item, {"spec": {"weight": value}})

            yield AdjustableLimit(
                f"the weight of queue {queue.name}", range(weight + 1, _HIGHEST_WEIGHT + 1), weight + 1, change
            )
        stated, wanted = item.spec.deserved[resource], self._allocated[resource] + self._asked[resource]
        farthest = item.spec.capability.get(resource, self._total[resource])
        if self._uses_deserved and resource != PODS and stated < farthest:
            yield self._amount(queue, "deserved", resource, stated, wanted, farthest)

    def _other_shares(self, resource: str) -> Iterator[AdjustableLimit]:
        """Yields the settings that protect the room of the other queues that use the most of this resource."""
        users = [queue for queue, used in self._others.items() if used[resource] and queue.jobs]
        for queue in nlargest(_MOST_OTHER_QUEUES, users, key=lambda queue: self._others[queue][resource]):
            item, left = self._objects[queue.name], self._others[queue][resource] - self._asked[resource]
            guarantee, deserved = item.spec.guarantee.resource[resource], item.spec.deserved[resource]
            if self._reclaims and not item.spec.reclaimable:
                change = LimitChange.by_patch(
                    f"Make queue {queue.name} reclaimable", item, {"spec": {"reclaimable": True}}
                )
                yield AdjustableLimit.of_one_change(f"the reclaimable setting of queue {queue.name}", change)
            if guarantee > max(left, 0):
                yield self._amount(queue, "guarantee", resource, guarantee, left, 0)
            if self._uses_deserved and deserved > guarantee:
                yield self._amount(queue, "deserved", resource, deserved, left, guarantee)

    @property
    def _uses_deserved(self) -> bool:
        return any(issubclass(kind, Capacity) for kind in self._plugins)

    def _amount(
        self, queue: Queue, field: str, resource: str, stated: int, guess: int, farthest: int
    ) -> AdjustableLimit:
        """Returns the limit for one resource in a queue's `capability`, `guarantee` or `deserved`."""
        name = f"the {resource} {'deserved share' if field == 'deserved' else field} of queue {queue.name}"

        def change(value: int) -> LimitChange:
            before, after = describe_amount(resource, stated), format_quantity(resource, value)
            amount: Patch = {"resource": {resource: after}} if field == "guarantee" else {resource: after}
            shown = describe_amount(resource, value) if resource.startswith(MODEL_PREFIX) else after
            words = f"{'Raise' if value > stated else 'Lower'} {name} from {before} to {shown}"
            return LimitChange.by_patch(words, self._objects[queue.name], {"spec": {field: amount}})

        return AdjustableLimit(name, *_whole_amounts(resource, stated, guess, farthest), change)

    def _in_node_group(self, queue: str, key: str, short: int) -> AdjustableLimit:
        """Returns a queue's limit on one resource in a node group."""
        item, stated = self._objects[queue], self._group_limits[queue][key]
        resource, _, group = key.partition(IN_GROUP)
        name = f"the {resource} limit of queue {queue} in node group {group}"

        def change(value: int) -> LimitChange:
            groups = json.loads(item.metadata.annotations[NODE_GROUP_LIMITS_ANNOTATION])
            after = groups[group][resource] = format_quantity(resource, value)
            patch = {"metadata": {"annotations": {NODE_GROUP_LIMITS_ANNOTATION: json.dumps(groups)}}}
            return LimitChange.by_patch(
                f"Raise {name} from {describe_amount(resource, stated)} to {after}", item, patch
            )

        enough = stated + short
        return AdjustableLimit(name, *_whole_amounts(resource, stated, enough, enough + self._total[resource]), change)

    def _opening(self) -> AdjustableLimit:
        """Returns the change that opens the job's queue.

        A queue opens only below an open parent, so closed ancestors are opened first. Other queues that closed only
        because their parent did open with it, and the simulation must see that too.
        """
        closed = [self._objects[name] for name in self._closed]
        opened = {item.metadata.name: item for item in closed}
        for queue in sorted(self._others, key=lambda queue: len(queue.ancestors)):
            if queue.parent_name in opened and queue.annotations.get(CLOSED_BY_PARENT_ANNOTATION) == "true":
                opened[queue.name] = self._objects[queue.name]
        words = "Open queue " + ", then ".join(item.metadata.name for item in closed)
        edits = [Edit(item, {"status": {"state": "Open"}}) for item in opened.values()]
        return AdjustableLimit.of_one_change(
            f"the state of queue {self._queue.name}", LimitChange(words, list(map(_open_command, closed)), edits)
        )

    def _namespaces(self, refusal: NamespaceNotAllowed) -> AdjustableLimit:
        """Returns the change that lets the job's namespace use its queue."""
        listed = ", ".join(sorted({*refusal.allowed, refusal.namespace}))
        words = f"Add {refusal.namespace} to the namespaces of queue {refusal.queue}"
        patch = {"metadata": {"annotations": {NAMESPACES_ANNOTATION: listed}}}
        change = LimitChange.by_patch(words, self._objects[refusal.queue], patch)
        return AdjustableLimit.of_one_change(f"the namespaces of queue {refusal.queue}", change)


def _charges_for(simulations: Simulations) -> list[Resources]:
    """Returns what the job would be charged on each kind of node, if any queue has a quota by model or node group."""
    cluster, job = simulations.cluster, simulations.job
    inspection = simulations.scheduler.inspect(cluster)
    if cluster.label_charges.rules and inspection.can_be_tried(job) and (need := inspection.need_of(job)):
        return inspection.charges_for(job, need)
    return []


def _open_command(queue: objects.Queue) -> Kubectl:
    """Returns the command that creates a Volcano Command, which asks the queue's controller to open it."""
    meta = queue.metadata
    target = {"apiVersion": queue.api.api_version, "kind": queue.api.kind, "name": meta.name, "uid": meta.uid}
    command = {"apiVersion": Command.api.api_version, "kind": Command.api.kind, "metadata": {"generateName": "open-"}}
    return create_command(command | {"action": "OpenQueue", "target": target})


class _OfAdmission:
    """The limits on admission that belong to no queue: the overcommit factor, and ResourceQuotas."""

    def __init__(self, simulations: Simulations) -> None:
        self._configuration = simulations.inputs.configuration
        self._quotas = {
            each.metadata.key: each for each in simulations.inputs.objects if isinstance(each, ResourceQuota)
        }
        self._total = simulations.cluster.nodes.total

    def behind(self, reason: Reason) -> Iterator[AdjustableLimit]:
        cause = cause_of(reason)
        if isinstance(cause, ClusterFull) and cause.total:
            yield self._overcommit(cause)
        elif isinstance(cause, QuotaExceeded):
            yield self._quota(cause)

    def _overcommit(self, full: ClusterFull) -> AdjustableLimit:
        """Returns the overcommit factor as a limit whose values are hundredths."""

        def change(value: int) -> LimitChange:
            arguments = {"factor": value / 100}
            tiers = tuple(
                tuple(entry._replace(arguments=arguments) if entry.kind is Overcommit else entry for entry in tier)
                for tier in self._configuration.tiers
            )
            words = f"Raise overcommit-factor in the scheduler's configuration from {full.factor:g} to {value / 100}"
            return LimitChange(words, configuration=self._configuration._replace(tiers=tiers))

        least = round(full.factor * 100) + 1
        guess = max(ceil(100 * (full.needed + full.used + full.owed) / full.total), least)
        return AdjustableLimit("overcommit-factor", range(least, 2 * guess), guess, change)

    def _quota(self, exceeded: QuotaExceeded) -> AdjustableLimit:
        quota, key, hard = self._quotas[exceeded.quota], exceeded.key, exceeded.hard
        name, guess = f"the {key} of quota {exceeded.quota}", exceeded.taken + exceeded.needed

        def change(value: int) -> LimitChange:
            amount = {"hard": {key: format_quantity(key, value)}}
            words = f"Raise {name} from {describe_amount(key, hard)} to {format_quantity(key, value)}"
            patch = {"spec": amount, "status": amount} if quota.status.hard else {"spec": amount}
            return LimitChange(
                words, [patch_command(quota.api, quota.metadata, {"spec": amount})], [Edit(quota, patch)]
            )

        farthest = 2 * guess + self._total[resource_of(key)]
        return AdjustableLimit(name, *_whole_amounts(key, hard, guess, farthest), change)


class _OfJob:
    """The limits that a job sets itself: its run time, its network tier and its minimum. All are concessions."""

    def __init__(self, simulations: Simulations, group: objects.PodGroup) -> None:
        job = simulations.job
        self._group, self._ready = group, job.ready()
        self._now = simulations.inputs.now
        self._network = simulations.scheduler.inspect(simulations.cluster).network
        self._requests = [pod.shape.request for pod in job.pods if pod.state is not State.FAILED]
        pods = (each for each in simulations.inputs.objects if isinstance(each, objects.Pod))
        members = (pod.metadata for pod in pods if job_key_of(pod) == job.key)
        owned = next((pod for pod in members if pod.controller), group.metadata)
        self._owner = owner = owner_of(owned)
        self._is_volcano_job = owner is not None and (owner.group, owner.kind) == _VOLCANO_JOB

    def behind(self, reason: Reason) -> Iterator[AdjustableLimit]:
        cause = cause_of(reason)
        if isinstance(cause, HeldBack) and isfinite(cause.until):
            yield from self._run_times(cause.until - self._now)
        if isinstance(cause, NoDomain):
            yield from self._tiers(cause.subgroup)
        if isinstance(cause, NoDomainFits):
            for confinement in reversed(cause.confinements):
                yield from self._tiers(confinement.subgroup)
        yield from self._minimums(self._ready + cause.placed if isinstance(cause, NoNodeFits) else 0)

    def _run_times(self, window: float) -> Iterator[AdjustableLimit]:
        """Yields the run time, in minutes, if the `window` of seconds before a reserved job starts has room for one."""

        def change(minutes: int) -> LimitChange:
            runtime = str(Duration(60 * minutes))
            words = f"State a run time of {runtime}, if it can finish in that (the gap shrinks as time passes)"
            return LimitChange.by_patch(
                words, self._group, {"metadata": {"annotations": {RUNTIME_ANNOTATION: runtime}}}
            )

        if values := range(int(window // 60), 0, -1):
            yield AdjustableLimit("the job's run time", values, values[0], change, is_concession=True)

    def _tiers(self, subgroup: Subgroup | None) -> Iterator[AdjustableLimit]:
        """Yields the highest tier that the job or one of its subgroups may span, if there is a wider one."""
        topology = subgroup.policy.topology if subgroup else self._group.spec.network_topology
        if not (topology and topology.is_limit):
            return
        network, limit = self._network, topology.highest_tier_allowed
        if limit is None:
            limit = network.tiers_by_name.get(topology.highest_tier_name, 0)
        whose = f"each subgroup of {subgroup.policy.name}" if subgroup else "the job"

        def change(tier: int) -> LimitChange:
            words = f"Let {whose} spread over {network.describe(tier)}, not {network.describe(limit)}"
            wider: Patch = {"highestTierAllowed": tier}
            merged = {"networkTopology": wider | ({"highestTierName": None} if topology.highest_tier_name else {})}
            if not subgroup:
                return self._change(words, {"spec": merged})
            at = subgroup.policy.position
            operation = _replacing(f"subGroupPolicy/{at}/networkTopology", wider | {"mode": "hard"})
            return self._change(words, {"spec": {"subGroupPolicy": {at: merged}}}, operations=[operation])

        if tiers := sorted({tier for tier in network.tiers.tolist() if tier > limit}):
            yield AdjustableLimit(f"the tier of {whose}", tiers, tiers[0], change, is_concession=True)

    def _minimums(self, fitting: int) -> Iterator[AdjustableLimit]:
        """Yields the job's minimum, in pods, if it can be lowered. The guess is the largest that is `fitting`.

        A job with one subgroup policy gives up whole subgroups. For a job with several, nothing is offered.
        """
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
            yield AdjustableLimit("the job's minimum", values, guess, self._minimum, is_concession=True)

    def _minimum(self, pods: int) -> LimitChange:
        """Returns the change that lowers the minimum to this many pods, and `minResources` with it."""
        stated = self._group.spec
        spec: Patch = {"minMember": pods}
        if stated.min_resources:
            spec["minResources"] = {key: self._scaled(key, each, pods) for key, each in stated.min_resources.items()}
        words = f"Lower the job's minimum from {stated.min_member:,} pods to {pods:,}, if it can work so"
        if len(stated.min_task_member) > 1 and sum(stated.min_task_member.values()) > pods:
            words += " (its roles' minimums would no longer hold)"
        if stated.sub_group_policy:
            policy = stated.sub_group_policy[0]
            fewer = policy.min_sub_groups - (stated.min_member - pods) // max(policy.sub_group_size, 1)
            operations = [*starmap(_replacing, spec.items()), _replacing("subGroupPolicy/0/minSubGroups", fewer)]
            patch = {"spec": spec | {"subGroupPolicy": {0: {"minSubGroups": fewer}}}}
            return self._change(words, patch, operations=operations)
        return self._through_workload(words, {"spec": spec}, pods) or self._change(words, {"spec": spec})

    def _scaled(self, key: str, amount: int, pods: int) -> str:
        """Returns the part of an amount in `minResources` that falls to this many of the job's largest pods."""
        resource, minimum = resource_of(key), self._group.spec.min_member
        asks = sorted((request[resource] for request in self._requests), reverse=True)
        is_known = len(asks) >= minimum and asks[0]
        part, whole = (sum(asks[:pods]), sum(asks[:minimum])) if is_known else (pods, minimum)
        # Volcano's controller adds pods up afresh, and may take larger ones than it did for the present minimum.
        least = sum(asks[:pods]) if self._is_volcano_job else 0
        return format_quantity(key, max(-(-amount * part // whole), least))

    def _change(self, words: str, patch: Patch, operations: list[Patch] | None = None) -> LimitChange:
        """Returns a change to the PodGroup itself.

        A merge patch cannot change one entry of a list. For that, kubectl is given `operations`, a JSON patch.
        """
        group = self._group
        if (owner := group.metadata.controller) and not group.metadata.name.startswith(NAME_PREFIX):
            words += f" (also in {owner.kind} {owner.name}, which may set it back)"
        return LimitChange(words, [patch_command(group.api, group.metadata, operations or patch)], [Edit(group, patch)])

    def _through_workload(self, words: str, patch: Patch, minimum: int) -> LimitChange | None:
        """Returns a new minimum as a change to the workload, if its controller is known to pass one on to the group."""
        group, owner = self._group, self._owner
        theirs: Patch
        if owner and self._is_volcano_job:
            theirs = {"spec": {"minAvailable": minimum}}
        elif owner and owner.kind in _FOLLOWED_OWNERS and group.metadata.name.startswith(NAME_PREFIX):
            theirs = {"metadata": {"annotations": {MIN_MEMBER_ANNOTATION: str(minimum)}}}
        else:
            return None
        target = Metadata(owner.key.partition("/")[2], group.metadata.namespace)
        return LimitChange(
            words, [patch_command(Api(f"{owner.group}/", owner.kind, ""), target, theirs)], [Edit(group, patch)]
        )


def _replacing(path: str, value: object) -> Patch:
    return {"op": "replace", "path": f"/spec/{path}", "value": value}


def _whole_amounts(resource: str, current: int, guess: int, farthest: int) -> tuple[range, int]:
    """Returns the values and the guess of a limit that moves up or down by whole devices, CPUs or GiB.

    The steps are counted from the guess, so that the guess is always one of the values.
    """
    sign, unit = 1 if farthest > current else -1, whole_unit(resource)
    distance = min(max(sign * (guess - current), 1), abs(farthest - current))
    return range(current + sign * ((distance - 1) % unit + 1), farthest + sign, sign * unit), current + sign * distance


def _is_about_room(reason: Reason) -> bool:
    """Returns whether the reason would go away if other queues used less of the cluster."""
    return isinstance(cause_of(reason), NoNodeFits) or reason.code in (CLUSTER_FULL, OverShare.code)
