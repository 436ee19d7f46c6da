"""`lahar explain`, which says why one job waits and what would start it."""

from typing import Annotated

import typer

from lahar.cli.options import Output, Sources, option
from lahar.cli.terminal import showing_progress, width, write
from lahar.manifests import InputError
from lahar.report.text import as_json


def explain(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A PodGroup, a pod or a workload, as [KIND/][NAMESPACE/]NAME.")
    ],
    sources: Sources,
    namespace: Annotated[str | None, option("Look only in this namespace.", "NAME", "--namespace", "-n")] = None,
    output: Output = "table",
) -> None:
    """Say why a job or a pod waits, what would start it, and when.

    Each change that it offers was tried on a copy. It changes nothing.

    Examples:
      lahar explain my-job --cluster
      lahar explain pod/vision/detector-worker-0 dump.yaml -o json

    Exit status: 0, or 2 for bad input, a cluster that cannot be read, or a name that does not mean one thing.
    """
    from lahar.cli.inputs import read_inputs
    from lahar.explanation import answer, explainer, subject

    if not (sources.files or sources.live):
        raise InputError(f"{name!r} is taken for the job's name: after it name a file or a folder, or --cluster")
    inputs = read_inputs(sources)
    meant = subject.find_subject(name, namespace, inputs.objects, inputs.workloads)
    with showing_progress() as progress:
        explanation = explainer.explain(meant, inputs, progress)
    if output == "json":
        write(as_json(answer.as_document(explanation)))
    else:
        write("".join(f"{line}\n" for line in answer.as_text(explanation, inputs.now, width())))
