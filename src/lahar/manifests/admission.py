"""Imitates the API server's admission of new pods and claims, which fills in their defaults and may refuse them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from lahar.manifests.admission_kinds import LimitRange, RuntimeClass
from lahar.manifests.defaults import Priorities, default_pod_spec
from lahar.manifests.feedback import InputError
from lahar.manifests.names import some_of, title
from lahar.manifests.quotas import Quotas
from lahar.manifests.reader import Manifests
from lahar.manifests.store import Store
from lahar.manifests.validation import resource_faults
from lahar.manifests.workloads import owner_of
from lahar.objects import Object, Pod, PriorityClass, ResourceQuota
from lahar.objects.pod import PodSpec
from lahar.objects.storage import PersistentVolumeClaim


class Admission:
    """Applies the priority classes, LimitRanges, RuntimeClasses and ResourceQuotas in a store to new objects."""

    def __init__(self, store: Store, manifests: Manifests) -> None:
        self.priorities = Priorities(store.readable(PriorityClass))
        self.runtime_classes = {each.metadata.name: each for each in store.readable(RuntimeClass)}
        self._limit_ranges: defaultdict[str, list[LimitRange]] = defaultdict(list)
        for each in sorted(store.readable(LimitRange), key=lambda each: each.metadata.name):
            self._limit_ranges[each.metadata.namespace].append(each)
        self.refused: defaultdict[str, set[str]] = defaultdict(set)
        """For each message of a refusal that is only a warning, the titles of the objects that were refused."""
        self._store, self._manifests = store, manifests
        self._workloads = manifests.workloads()
        # Replicas have equal specs, so they are reviewed once and then share the result.
        self._review_once = cache(self._review)

    def store_pods(self, submitted: Iterable[Pod]) -> None:
        """Stores the admitted pods with their defaults. A pod that the cluster already has is never refused."""
        for pod in submitted:
            spec, refusal = self._review_once(pod.metadata.namespace, pod.spec)
            if refusal and not pod.metadata.resource_version:
                self._refuse(pod, refusal)
            else:
                self._store.put(replace(pod, spec=spec))

    def enforce_quotas(self, submitted: Iterable[Pod]) -> None:
        """Deletes from the store the new pods that a ResourceQuota has no room for.

        A pod that has a node, has ended or comes from a dump is not new, and only counts as usage.
        """
        if not (stated := self._store.readable(ResourceQuota)):
            return
        unbound = (pod for pod in submitted if not (pod.spec.node_name or pod.status.has_finished))
        new = {pod.metadata.key: None for pod in unbound if not pod.metadata.resource_version}
        quotas = Quotas(stated, (pod for pod in self._store.readable(Pod) if new and pod.metadata.key not in new))
        for key in new:
            pod = self._store.get(Pod, key)
            if isinstance(pod, Pod) and (refusal := quotas.charge(pod.metadata.namespace, pod.spec)):
                self._refuse(pod, refusal, is_temporary=True)

    def claims(self, submitted: Iterable[PersistentVolumeClaim]) -> Iterator[PersistentVolumeClaim]:
        """Yields the claims that the LimitRanges of their namespace allow, and refuses the others."""
        for claim in submitted:
            ranges = self._limit_ranges[claim.metadata.namespace]
            refusals = (f"{title(each)}: {why}" for each in ranges for why in each.breaches_by_claim(claim.spec))
            if not claim.metadata.resource_version and (refusal := next(refusals, None)):
                self._refuse(claim, refusal)
            else:
                yield claim

    def _review(self, namespace: str, written: PodSpec) -> tuple[PodSpec, str | None]:
        """Returns the spec with its defaults, and the reason to refuse it if there is one."""
        spec, ranges = default_pod_spec(written, self.priorities), self._limit_ranges[namespace]
        for each in ranges:
            spec = each.fill_in(spec)
        refusals = []
        if ranges:
            defaults = f"with the defaults of {some_of([title(each) for each in ranges])}"
            refusals += [f"{defaults}, {fault}" for fault in resource_faults(spec)]
            refusals += [f"{title(each)}: {why}" for each in ranges for why in each.breaches_by_pod(spec)]
        if runtime := self.runtime_classes.get(spec.runtime_class_name):
            refusals += [f"{title(runtime)}: {why}" for why in runtime.conflicts_with(spec)]
            spec = runtime.fill_in(spec)
        return spec, next(iter(refusals), None)

    def _refuse(self, refused: Pod | PersistentVolumeClaim, cause: str, *, is_temporary: bool = False) -> None:
        """Raises InputError for a refused object, or records a warning and drops the object.

        It is only a warning if the refusal is temporary, as a full quota is, or if the object or its workload comes
        from a dump. A real cluster may well have a workload whose pods are being refused.
        """
        owner = owner_of(refused.metadata)
        blamed: Object = self._workloads.get(owner, refused) if owner else refused
        children = "pods of it" if isinstance(refused, Pod) else "claims of it"
        what = "it" if blamed is refused else children
        message = f"the API server would refuse {what}: {cause}"
        if not (is_temporary or blamed.metadata.resource_version):
            manifest = self._manifests.objects.get((type(blamed), blamed.metadata.key))
            origin = f"{manifest.origin}: " if manifest else ""
            raise InputError(f"{origin}{title(blamed)}: {message}")
        self.refused[message].add(title(blamed))
        self._store.delete(refused)
