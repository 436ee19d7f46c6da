"""What a job plugin is, how its arguments are read, and the edits to a pod that several of them make."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Self

import msgspec

from lahar.objects.codec import describe_problem
from lahar.objects.literals import GO_BOOLEANS
from lahar.objects.volcano import JOB_NAME_KEY, JOB_NAMESPACE_LABEL
from lahar.service.job_controller.children import Companion, append
from lahar.service.job_controller.job import Document, Job
from lahar.service.job_controller.objects import Replica

LONGEST_VARIABLE = 130_000
"""Linux starts no program that has a variable of 128 KiB."""

Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class JobPlugin(msgspec.Struct, frozen=True, rename="kebab"):
    """A plugin's fields are its arguments."""

    @classmethod
    def from_flags(cls, flags: Iterable[str]) -> tuple[Self, str | None]:
        """Reads arguments as Go does: `--a=b`, `-a=b`, `--a` and then `b`, or a bare `--a` for true.

        It stops at the first bad one, as Volcano does, and returns what is wrong with that too.
        """
        fields = {field.encode_name: field for field in msgspec.structs.fields(cls)}
        values, remaining = dict[str, object](), filter(None, map(str.strip, flags))
        for flag in remaining:
            name, equals, text = flag.lstrip("-").partition("=")
            if (field := fields.get(name)) is None:
                known = ", ".join(f"--{each}" for each in fields) or "none"
                return cls(**values), f"{name!r:.40} is not among its arguments ({known})"
            value: object = text if equals else True if field.type is bool else next(remaining, None)
            try:
                value = GO_BOOLEANS.get(text, value) if field.type is bool else value
                values[field.name] = msgspec.convert(value, field.type, strict=False)
            except msgspec.ValidationError as error:
                return cls(**values), f"--{name}: {describe_problem(error)}"
        return cls(**values), None

    def check(self, job: Job) -> None:
        """Raises a `ValueError` if it cannot work for this job."""

    def companions(self, job: Job) -> list[Companion]:
        return []

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        """Edits a pod before it is created."""


def all_containers(pod: Document) -> list[Document]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def set_variables(containers: Iterable[Document], values: Mapping[str, object]) -> None:
    for container in containers:
        append(container, "env", *({"name": name, "value": str(value)} for name, value in values.items()))


def open_port(containers: Iterable[Document], name: str, number: int) -> None:
    for container in containers:
        if all(port.get("containerPort") != number for port in container.get("ports", ())):
            append(container, "ports", {"name": name, "containerPort": number})


def mount(pod: Document, volume: Document, at: Document) -> None:
    """Adds a volume, and mounts it in every container."""
    append(pod["spec"], "volumes", volume)
    for container in all_containers(pod):
        append(container, "volumeMounts", {"name": volume["name"]} | at)


def selector_of(job: Job) -> dict[str, str]:
    return {JOB_NAME_KEY: job.name, JOB_NAMESPACE_LABEL: job.metadata.namespace}
