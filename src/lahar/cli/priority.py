"""`lahar priority`, which gives a job that has been submitted another priority."""

from typing import Annotated

import typer

from lahar.cli.options import Connection, JobName, Namespace, switch
from lahar.cli.terminal import say
from lahar.manifests import InputError


def priority(
    name: JobName,
    connection: Connection,
    priority_class: Annotated[str | None, typer.Argument(metavar="CLASS", help="A PriorityClass.")] = None,
    reset: Annotated[bool, switch("Give it back the class that it asks for.", "--reset")] = False,
    namespace: Namespace = None,
) -> None:
    """Give a job another priority, whether it waits or runs.

    The class decides its place in line, whom it may preempt and who may preempt it. Its pods stay as they are. It
    needs the right to patch the queue root, where the choice is stored.

    Examples:
      lahar priority job/sweep urgent -n vision
      lahar priority job/sweep --reset -n vision

    Exit status: 0, or 2 for bad input, a name that does not mean one job, or a refusal.
    """
    from lahar import kube
    from lahar.cli import live_changes
    from lahar.cli.connection import connected

    if reset == (priority_class is not None):
        raise InputError("name either a PriorityClass or --reset")

    async def give(client: kube.Client) -> None:
        jobs, outcome = await live_changes.jobs_named(client, name, namespace), "the priority that it asks for"
        if priority_class is not None:
            outcome = f"priority {(await live_changes.find_class(client, priority_class)).value} ({priority_class})"
        await live_changes.give_class(client, jobs, priority_class)
        say(f"{job.full_title} has {outcome}" for job in jobs)

    connected(connection, give)
