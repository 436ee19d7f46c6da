"""`lahar release`, which lets a job that was held start."""

from lahar.cli.options import Connection, JobName, Namespace
from lahar.cli.terminal import say


def release(name: JobName, connection: Connection, namespace: Namespace = None) -> None:
    """Let a job that was held start.

    It takes the hold off the job's PodGroup, and off its workload if that has one too.

    Examples:
      lahar release job/sweep -n vision

    Exit status: 0, also if it was not held, or 2 for bad input, a name that does not mean one job, or a refusal.
    """
    from lahar import kube
    from lahar.cli import live_changes
    from lahar.cli.connection import connected

    async def release_them(client: kube.Client) -> None:
        for job in await live_changes.jobs_named(client, name, namespace):
            say([f"{job.full_title} {'is released' if await live_changes.release(client, job) else 'was not held'}"])

    connected(connection, release_them)
