"""`lahar hold`, which keeps a job from starting."""

from typing import Annotated

from lahar.cli.options import Connection, JobName, Namespace, option
from lahar.cli.terminal import say
from lahar.manifests import InputError

_LONGEST_REASON = 200


def hold(
    name: JobName,
    connection: Connection,
    namespace: Namespace = None,
    reason: Annotated[str, option("What its owner is told.", "TEXT")] = "",
) -> None:
    """Keep a job from starting, until it is released.

    Pods that already run go on running. It needs the right to patch the job's PodGroup.

    Examples:
      lahar hold job/sweep -n vision --reason "its data set is being restored"

    Exit status: 0, or 2 for bad input, a name that does not mean one job, or a refusal.
    """
    from lahar import kube
    from lahar.cli import live_changes
    from lahar.cli.connection import connected
    from lahar.cluster.reason import counted

    if len(reason) > _LONGEST_REASON:
        raise InputError(f"--reason: write at most {_LONGEST_REASON} characters, not {len(reason):,}")

    async def hold_them(client: kube.Client) -> None:
        for job in await live_changes.jobs_named(client, name, namespace):
            # The scheduler carries a hold over to a group that is made anew only if it has a reason.
            await live_changes.hold(client, job, " ".join(reason.split()) or "somebody ran `lahar hold`")
            running = sum(bool(pod.spec.node_name) and not pod.status.has_finished for pod in job.pods)
            say(
                [
                    f"{job.full_title} is held"
                    + (f", but keeps its {counted(running, 'running pod')}" if running else "")
                ]
            )

    connected(connection, hold_them)
