"""The priority classes that operators have given to single jobs, in place of those that the jobs ask for.

A pod's class cannot be changed, some kinds of PodGroup have none that can, and controllers set the others back. So
`lahar priority` stores its choices in an annotation of the root queue. A queue is in no namespace, so a tenant can
neither forge a choice nor remove one. But whoever owns a job can add pods to it, or submit it anew without the class.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from lahar.objects.meta import Metadata
from lahar.objects.podgroups import lasting_uid

JOB_PRIORITIES_ANNOTATION = "lahar.sh/job-priorities"


class JobPriority(msgspec.Struct, frozen=True, rename="camel"):
    """The class that one job was given."""

    uid: str
    """This is the job's `lasting_uid`, so that a later job of the same name does not inherit the class."""
    priority_class: str

    def is_for(self, group: Metadata) -> bool:
        return self.uid == lasting_uid(group)


class _Stored(msgspec.Struct):
    """The JSON value of the annotation."""

    version: Literal[1]
    jobs: dict[str, JobPriority]


def job_priorities_in(annotations: Mapping[str, str]) -> dict[str, JobPriority]:
    """Returns the root queue's choices by the job's key. Raises ValueError if they cannot be read."""
    if JOB_PRIORITIES_ANNOTATION not in annotations:
        return {}
    try:
        return msgspec.json.decode(annotations[JOB_PRIORITIES_ANNOTATION], type=_Stored).jobs
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its annotation {JOB_PRIORITIES_ANNOTATION} cannot be read: {error}") from error


def encode_job_priorities(jobs: dict[str, JobPriority]) -> str | None:
    """Returns the annotation's value, or None if it is no longer needed."""
    return msgspec.json.encode(_Stored(1, jobs), order="sorted").decode() if jobs else None
