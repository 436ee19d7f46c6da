"""`priority`: more important jobs, and pods, go first."""

from lahar.plugin import Job, Plugin, Pod


class Priority(Plugin):
    """Orders jobs by their PodGroup's priority class, and a job's pods by their own priority."""

    name = "priority"

    def job_order(self, job: Job) -> int:
        return -job.priority

    def pod_order(self, pod: Pod) -> int:
        return -pod.priority
