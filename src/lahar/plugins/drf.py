"""`drf`: dominant resource fairness between the jobs of a queue."""

from lahar.plugin import Job, Overview, Plugin, dominant_share


class Drf(Plugin):
    """Serves first the job whose largest share of any of the cluster's resources is smallest."""

    name = "drf"

    def begin(self, cluster: Overview) -> None:
        self._total = cluster.total

    def job_order(self, job: Job) -> float:
        return dominant_share(job.allocated, self._total)
