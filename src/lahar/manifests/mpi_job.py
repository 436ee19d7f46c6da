"""Kubeflow's MPIJob, and the group and pods that its operator makes of it when it is told to use Volcano."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from lahar.manifests.groups import request_of_first, stated_queue
from lahar.manifests.names import suffix_for
from lahar.manifests.pytorch_job import LABEL_PREFIX, KubeflowStatus, RunPolicy
from lahar.manifests.workloads import GangWorkload, Template, named, not_yet
from lahar.objects import Api, Metadata, Pod, PodGroup
from lahar.objects.meta import Count, Struct
from lahar.objects.volcano import DEFAULT_QUEUE, GROUP_ANNOTATION, SCHEDULER_NAME, Phase, PodGroupSpec, PodGroupStatus


class Replicas(Struct, frozen=True):
    template: Template
    replicas: Count = 0
    """This is read only for the workers, since there is always one launcher."""


class ReplicaSpecs(Struct, frozen=True):
    launcher: Replicas = field(name="Launcher")
    worker: Replicas | None = field(default=None, name="Worker")


class MPIJobSpec(Struct, frozen=True):
    mpi_replica_specs: ReplicaSpecs
    run_policy: RunPolicy = RunPolicy()
    launcher_creation_policy: Literal["AtStartup", "WaitForWorkersReady"] = "AtStartup"


class MPIJob(GangWorkload, frozen=True):
    """A launcher and its workers, which run as one gang."""

    api = Api("kubeflow.org/v2beta1", "MPIJob", "mpijobs", namespaced=True)

    spec: MPIJobSpec
    status: KubeflowStatus = KubeflowStatus()

    @property
    def size(self) -> int:
        is_idle = self.spec.run_policy.suspend or self.status.finished
        return 0 if is_idle else sum(pods for _, pods in self.copies())

    def copies(self) -> list[tuple[Template, int]]:
        return list(self._roles.values())

    @property
    def scheduler_names(self) -> set[str]:
        return {SCHEDULER_NAME}  # The operator overwrites the name in the templates.

    def group(self, priority_of: Callable[[str], int]) -> PodGroup:
        policy = self.spec.run_policy.scheduling_policy
        minimum = min(self._stated_minimum, self.size) if self._is_launcher_late else self._stated_minimum
        roles = sorted(self.copies(), key=lambda role: -priority_of(role[0].spec.priority_class_name))
        asked = request_of_first(minimum, [(template.pod_spec(), pods) for template, pods in roles])
        classes = (policy.priority_class, *(template.spec.priority_class_name for template, _ in self.copies()))
        spec = PodGroupSpec(
            min_member=minimum,
            min_resources=asked if policy.min_resources is None else policy.min_resources,
            queue=policy.queue or stated_queue(self.metadata) or DEFAULT_QUEUE,
            priority_class_name=next(filter(None, classes), ""),
        )
        return PodGroup(replace(self.child(Metadata()), name=self.metadata.name), spec, PodGroupStatus(Phase.PENDING))

    def pods(self) -> Iterator[Pod]:
        job = self.metadata.name
        for role, (template, pods) in self._roles.items():
            child, spec = self.child(template.metadata), replace(template.pod_spec(), scheduler_name=SCHEDULER_NAME)
            for index in range(pods):
                own = {"operator-name": "mpi-operator", "job-name": job, "job-role": role, "replica-index": str(index)}
                labels = {LABEL_PREFIX + key: value for key, value in own.items()}
                name = f"{job}-{role}-{index if role == 'worker' else suffix_for(self.as_owner)}"
                yield Pod(named(child, name, labels, {GROUP_ANNOTATION: job}), spec)

    def notes(self) -> Iterator[str]:
        if not self._is_launcher_late:
            return
        yield not_yet("the launcher", "WaitForWorkersReady")
        if self._stated_minimum > self.size:
            yield (
                "on a cluster its gang would never form, as its operator counts the launcher in the minimum:"
                f" set runPolicy.schedulingPolicy.minAvailable: {self.size}"
            )

    @property
    def _workers(self) -> int:
        worker = self.spec.mpi_replica_specs.worker
        return worker.replicas if worker else 0

    @property
    def _is_launcher_late(self) -> bool:
        return self.spec.launcher_creation_policy == "WaitForWorkersReady" and self._workers > 0

    @property
    def _stated_minimum(self) -> int:
        stated = self.spec.run_policy.scheduling_policy.min_available
        return self._workers + 1 if stated is None else stated

    @property
    def _roles(self) -> dict[str, tuple[Template, int]]:
        """Returns each role's template, with the number of pods that it has at first."""
        specs = self.spec.mpi_replica_specs
        roles = {"launcher": (specs.launcher.template, 0 if self._is_launcher_late else 1)}
        return roles | ({"worker": (specs.worker.template, self._workers)} if specs.worker else {})
