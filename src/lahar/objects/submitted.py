"""Kubernetes' and Volcano's Jobs, read only so that one which has neither a PodGroup nor a pod can still be listed."""

from lahar.objects.meta import Api, Condition, Object, Struct
from lahar.objects.podgroups import NAME_PREFIX
from lahar.objects.volcano import DEFAULT_QUEUE, QUEUE_ANNOTATION, SCHEDULER_NAME


class _PodSpec(Struct, frozen=True):
    scheduler_name: str = ""


class _Template(Struct, frozen=True):
    spec: _PodSpec = _PodSpec()


class _BatchSpec(Struct, frozen=True):
    suspend: bool = False
    template: _Template = _Template()


class _BatchStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class SubmittedJob(Object, frozen=True):
    """A Job of Kubernetes. It gets its group only with its first pod."""

    api = Api("batch/v1", "Job", "jobs", namespaced=True)

    spec: _BatchSpec = _BatchSpec()
    status: _BatchStatus = _BatchStatus()

    @property
    def group_name(self) -> str:
        return NAME_PREFIX + self.metadata.uid

    @property
    def scheduler_name(self) -> str:
        return self.spec.template.spec.scheduler_name

    @property
    def queue(self) -> str | None:
        return self.metadata.annotations.get(QUEUE_ANNOTATION)

    @property
    def standing(self) -> tuple[str, str]:
        """Returns a phase in the words of a Volcano Job, and what the controller says of it."""
        for each in self.status.conditions:
            if each.status == "True" and each.type in ("Complete", "Failed"):
                return "Completed" if each.type == "Complete" else "Failed", each.message
        return "Suspended" if self.spec.suspend else "Pending", ""


class _VolcanoSpec(Struct, frozen=True):
    scheduler_name: str = SCHEDULER_NAME
    queue: str = DEFAULT_QUEUE


class _State(Struct, frozen=True):
    phase: str = ""
    message: str = ""


class _VolcanoStatus(Struct, frozen=True):
    state: _State = _State()


class SubmittedVolcanoJob(Object, frozen=True):
    """A Volcano Job. It has no group while it lacks a claim, or once it has ended."""

    api = Api("batch.volcano.sh/v1alpha1", "Job", "jobs", namespaced=True, is_optional=True)

    spec: _VolcanoSpec = _VolcanoSpec()
    status: _VolcanoStatus = _VolcanoStatus()

    @property
    def group_name(self) -> str:
        return f"{self.metadata.name}-{self.metadata.uid}"

    @property
    def scheduler_name(self) -> str:
        return self.spec.scheduler_name

    @property
    def queue(self) -> str | None:
        return self.spec.queue

    @property
    def standing(self) -> tuple[str, str]:
        return self.status.state.phase or "Pending", self.status.state.message


Submitted = SubmittedJob | SubmittedVolcanoJob
SUBMITTED_KINDS = (SubmittedJob, SubmittedVolcanoJob)
