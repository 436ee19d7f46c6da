"""`lahar plan`, which runs one scheduling cycle and shows its decisions."""

import time
from functools import partial
from typing import Annotated

from lahar.cli.options import OutputOrPage, Sources, option
from lahar.cli.terminal import show, warn, write, write_page


def plan(
    sources: Sources,
    without_nodes: Annotated[
        list[str],
        option("Drain this node first, or those that a label selector matches. Repeatable.", "NAME", "--without-node"),
    ] = [],
    output: OutputOrPage = "table",
) -> None:
    """Show what would start, wait or be evicted, and why.

    It makes one scheduling cycle, and changes nothing. With --config twice, it shows where the two differ.

    Examples:
      lahar plan cluster.yaml job.yaml
      lahar plan --cluster --without-node gpu-1
      lahar plan --cluster --config current.yaml --config next.yaml -o html > plan.html

    Exit status: 0, also if jobs wait, or 2 for bad input or a cluster that cannot be read.
    """
    from lahar.cli.inputs import read_inputs
    from lahar.cli.previews import previews_of
    from lahar.report.preview import previews_as_json

    started = time.perf_counter()
    inputs = read_inputs(sources, most_configs=2)
    previews = previews_of(inputs, sources.configs, without_nodes, time.perf_counter() - started)

    warn(dict.fromkeys(warning for each in previews for warning in each.plan.warnings))
    if output == "json":
        write(previews_as_json(previews))
    elif output == "html":
        from lahar.report.pages.plan import plan_page

        write_page(
            plan_page(previews, inputs.cluster(), partial(inputs.scheduler, inputs.configurations[-1]), inputs.now)
        )
    else:
        from lahar.report.plan_table import previews_as_table

        show(previews_as_table(previews))
