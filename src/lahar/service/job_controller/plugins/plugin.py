"""What a job plugin is, how its arguments are read, and the edits to a pod that several of them make."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Self

import msgspec

from lahar.objects.codec import describe_problem
from lahar.objects.literals import GO_BOOLEANS
from lahar.service.job_controller.children import Companion, append
from lahar.service.job_controller.job import Document, Job
from lahar.service.job_controller.objects import Replica

LONGEST_VARIABLE = 130_000
"""Linux starts no program that has a variable of 128 KiB."""
_MOST_FLAGS = 32

Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class JobPlugin(msgspec.Struct, frozen=True, rename="kebab"):
    """A plugin's fields are its arguments."""

    @classmethod
    def from_flags(cls, flags: Iterable[str]) -> Self:
        """Reads arguments as Go does: `--a=b`, `-a=b`, `--a` and then `b`, or a bare `--a` for true."""
        types = {field.encode_name: field.type for field in msgspec.structs.fields(cls)}
        values, remaining = dict[str, object](), filter(None, map(str.strip, flags))
        for flag in remaining:
            name, equals, value = flag.lstrip("-").partition("=")
            if name not in types:
                known = ", ".join(f"--{each}" for each in types) or "none"
                raise ValueError(
                    f"it has no argument {name.partition(' ')[0]!r:.60} in this form; its arguments are {known}"
                )
            if types[name] is bool:
                values[name] = GO_BOOLEANS.get(value, value) if equals else True
            else:
                values[name] = value if equals else next(remaining, None)
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(describe_problem(error)) from error

    @classmethod
    def as_volcano_reads(cls, flags: Sequence[str]) -> Self:
        """Reads the arguments up to the first bad one, and ignores the rest."""
        for count in reversed(range(1, min(len(flags), _MOST_FLAGS) + 1)):
            with suppress(ValueError):
                return cls.from_flags(flags[:count])
        return cls()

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
    return {"volcano.sh/job-name": job.name, "volcano.sh/job-namespace": job.metadata.namespace}
