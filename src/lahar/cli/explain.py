"""`lahar explain`, which says why one job waits and what would start it."""

import os
import time
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.cli.options import AllNamespaces, NotAllowedError, Output, Sources, option
from lahar.cli.terminal import showing_progress, tell, width, write
from lahar.manifests import InputError
from lahar.report.text import as_json

if TYPE_CHECKING:
    from lahar.cli.inputs import Inputs
    from lahar.explanation.answer import Explanation
    from lahar.explanation.subject import Subject


def explain(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A PodGroup, a pod or a workload, as [KIND/][NAMESPACE/]NAME.")
    ],
    sources: Sources,
    namespace: Annotated[str | None, option("Look only in this namespace.", "NAME", "--namespace", "-n")] = None,
    everywhere: AllNamespaces = False,
    output: Output = "table",
) -> None:
    """Say why a job or a pod waits, what would start it, and when.

    Without files it reads the live cluster. With rights in one namespace only, you get what the scheduler has written
    on the job. Otherwise it also offers changes, each of which was tried on a copy. It changes nothing.

    Examples:
      lahar explain job/sweep
      lahar explain pod/vision/detector-worker-0 dump.yaml -o json

    Exit status: 0, or 2 for bad input, a cluster that cannot be read, or a name that does not mean one thing.
    """
    from lahar.cli.inputs import read_inputs
    from lahar.explanation import answer, subject

    if not (sources.files or sources.live) and _is_a_path(name):
        raise InputError(f"{name!r} is taken for the job's name: after it name a file or a folder, or --cluster")
    sources = sources._replace(live=sources.live or not sources.files)
    is_about_the_present = not (sources.files or sources.configs or sources.now)
    try:
        inputs = read_inputs(sources)
        preferred = None if everywhere else inputs.own_namespace
        meant = subject.find_subject(name, namespace, inputs.objects, inputs.workloads, preferred)
    except (NotAllowedError, subject.UnknownNameError) as error:
        if not is_about_the_present:
            raise
        # A scheduler's view lacks the workloads that have no pod and no group, so those are looked for here too.
        everywhere |= isinstance(error, subject.UnknownNameError)
        explanation, now = _as_written(name, namespace, sources, everywhere=everywhere), time.time()
    else:
        explanation, now = _simulated(meant, inputs, is_about_the_present=is_about_the_present), inputs.now
    if output == "json":
        write(as_json(answer.as_document(explanation)))
    else:
        write("".join(f"{line}\n" for line in answer.as_text(explanation, now, width())))


def _is_a_path(name: str) -> bool:
    """A plain word is not taken for one, since many a job is named after a folder."""
    return name == "-" or (not {".", "/"}.isdisjoint(name) and os.path.exists(name))  # noqa: PTH110 (it never raises)


def _as_written(name: str, namespace: str | None, sources: Sources, *, everywhere: bool) -> "Explanation":
    from lahar import kube
    from lahar.cli.connection import connected
    from lahar.cli.live_jobs import read_jobs
    from lahar.explanation import subject, written

    async def read(client: kube.Client) -> "Explanation":
        where = namespace or subject.namespace_in(name) or ("" if everywhere else client.namespace)
        objects = await read_jobs(client, where)
        meant = subject.find_subject(name, where or None, objects, [])
        return written.as_written(meant, objects, sources.scheduler_names, time.time())

    return connected(sources.connection, read)


def _simulated(meant: "Subject", inputs: "Inputs", *, is_about_the_present: bool) -> "Explanation":
    """Runs the cycles. A guessed configuration must not contradict the scheduler, so then its own answer is given."""
    from lahar.explanation import explainer, written

    with showing_progress() as progress:
        explanation = explainer.explain(meant, inputs, progress)
    if not is_about_the_present:
        return explanation
    its_own = written.as_written(meant, inputs.objects, inputs.scheduler_names, inputs.now)
    if not written.contradicts(its_own, explanation):
        return explanation
    if inputs.is_configuration_assumed:
        tell("note", "the running scheduler decides otherwise, so this is only what it has written on the job")
        return its_own
    assert its_own.obstacle
    explanation.notes = [*explanation.notes, f"the scheduler last wrote: {its_own.obstacle.message}"]
    return explanation
