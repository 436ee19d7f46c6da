"""`lahar explain`."""

import shutil
import sys
from typing import Annotated

import typer

from lahar.cli.inputs import Config, Files, Live, Now, read_inputs
from lahar.cli.options import DefaultQueue, Kubeconfig, NodeSelector, Output, PluginsDir, SchedulerNames
from lahar.cli.progress import showing_progress
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.text import as_json

_WIDEST = 120


def explain(
    name: Annotated[str, typer.Argument(help="A PodGroup, a pod or a workload: `[KIND/][NAMESPACE/]NAME`.")],
    files: Files = [],
    live: Live = False,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Look only in this namespace.")] = None,
    config: Config = None,
    now: Now = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="A short answer, or everything.")] = Output.TABLE,
    kubeconfig: Kubeconfig = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    node_selector: NodeSelector = [],
    plugins_dir: PluginsDir = None,
) -> None:
    """Say why a job or a pod waits, what would start it, and when. Change nothing."""
    from lahar.explanation import answer, explainer, subject, text

    inputs = read_inputs(
        files,
        live=live,
        configs=[config],
        now=now,
        kubeconfig=kubeconfig,
        scheduler_names=scheduler_names,
        default_queue=default_queue,
        node_selector=node_selector,
        plugins_dir=plugins_dir,
    )
    meant = subject.find_subject(name, namespace, inputs.objects, inputs.workloads)
    with showing_progress() as progress:
        explanation = explainer.explain(meant, inputs, progress)
    if output is Output.JSON:
        sys.stdout.buffer.write(as_json(answer.as_document(explanation)))
    else:
        # A pipe has no width, and a reason broken over lines cannot be found with grep.
        width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else sys.maxsize
        print(*text.as_text(explanation, inputs.now, width), sep="\n")
