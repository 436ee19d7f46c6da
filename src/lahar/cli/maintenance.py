"""`lahar maintenance`, which announces and cancels maintenance on nodes, and says when each will be empty."""

import time
from collections import deque
from collections.abc import Collection
from math import ceil
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.cli import options
from lahar.cli.node_names import nodes_named, nodes_selected
from lahar.cli.options import Connection, Sources, option, switch
from lahar.cli.terminal import show, showing_progress, tell, write
from lahar.manifests import InputError
from lahar.objects import Node
from lahar.objects.duration import Duration
from lahar.objects.maintenance import MAINTENANCE_ANNOTATION, Window, parse_time
from lahar.objects.volcano import SCHEDULER_NAME

if TYPE_CHECKING:
    from lahar.report.maintenance import NodeOutlook


def maintenance(
    connection: Connection,
    nodes: Annotated[list[str], typer.Argument(metavar="NODE", help="The names of nodes.")] = [],
    selector: Annotated[
        str | None, option("The nodes with these labels, as for kubectl.", "SELECTOR", "--selector", "-l")
    ] = None,
    start: Annotated[
        str | None, option("When it begins: `now`, a time such as 2026-01-01T18:00:00Z, or a delay such as 2d.", "TIME")
    ] = None,
    end: Annotated[str | None, option("When it ends: a time, or a length such as 4h.", "TIME")] = None,
    cancel: Annotated[bool, switch("Remove the nodes' windows.", "--cancel")] = False,
    scheduler_names: options.SchedulerNames = [SCHEDULER_NAME],
    output: options.Output = "table",
) -> None:
    """Announce or cancel maintenance on nodes, and show when each will be empty.

    Only jobs that are expected to end before the window start on those nodes. Nothing is evicted. Without --start or
    --cancel it changes nothing, and shows the nodes that you name, or else all that have a window.

    Examples:
      lahar maintenance gpu-1 gpu-2 --start 2026-03-01T08:00:00Z --end 4h
      lahar maintenance -l rack=r7 --cancel
      lahar maintenance

    Exit status: 0, or 2 for bad input, or a cluster that cannot be read or changed.
    """
    from lahar.report.maintenance import outlooks_as_json, outlooks_as_table

    window = _window(start, end, time.time())
    if window and cancel:
        raise InputError("--cancel takes no --start or --end")
    if (window or cancel) and not nodes and selector is None:
        raise InputError("name the nodes, or select them with --selector")
    chosen = _nodes_chosen(connection, nodes, selector) if nodes or selector is not None else {}
    if window or cancel:
        before = {name: Window.of(node.metadata) for name, node in chosen.items()}
        changed = [name for name in chosen if before[name] != window]
        _annotate(connection, [chosen[name] for name in changed], window)
        _tell_of_replaced([name for name in changed if window and (old := before[name]) and old.end > time.time()])

    # The pods are read only now. Until the window was written, any job could start on these nodes.
    outlooks, now = _outlooks(connection, scheduler_names, chosen)
    if output == "json":
        write(outlooks_as_json(outlooks))
    else:
        show(outlooks_as_table(outlooks, now))


def _nodes_chosen(connection: Connection, given: list[str], selector: str | None) -> dict[str, Node]:
    from lahar import kube
    from lahar.cli.connection import connected

    listed = connected(connection, lambda client: kube.list_all(client, Node))
    known = {each.metadata.name: each for each in listed if isinstance(each, Node)}
    labels = {name: node.metadata.labels for name, node in known.items()}
    names = nodes_named("NODE", given, labels)
    names |= set() if selector is None else nodes_selected("--selector", selector, labels)
    return {name: known[name] for name in sorted(names)}


def _outlooks(
    connection: Connection, scheduler_names: list[str], names: Collection[str]
) -> tuple[list["NodeOutlook"], float]:
    """Returns the outlooks of these nodes, or else of all that have a window, and the time for which they hold."""
    from lahar.cli.inputs import read_inputs
    from lahar.report.maintenance import NodeOutlook

    # Run times do not depend on the configuration, and the one in use may need plugins that are not at hand.
    sources = Sources(live=True, configs=["default"], scheduler_names=scheduler_names)
    inputs = read_inputs(sources._replace(kubeconfig=connection.kubeconfig, context=connection.context))
    with showing_progress() as progress:
        cluster = inputs.cluster(progress=progress)
    cluster.history.is_recorded = True
    deque(inputs.scheduler().survey(cluster, inputs.now), maxlen=0)
    windows = {each.metadata.name: Window.of(each.metadata) for each in inputs.objects if isinstance(each, Node)}
    shown = sorted(windows.keys() & names if names else filter(windows.get, windows))
    return NodeOutlook.of(cluster, {name: windows[name] for name in shown}, inputs.now), inputs.now


def _window(start: str | None, end: str | None, now: float) -> Window | None:
    """Returns the window that the flags give, in whole seconds, or None if neither is given."""
    if start is None and end is None:
        return None
    if start is None or end is None:
        raise InputError("a window needs both --start and --end")
    first = int(now if start == "now" else _moment("--start", start, now))
    last = ceil(_moment("--end", end, first))
    if last <= max(first, now):
        raise InputError("--end must come after --start, and must not have passed")
    window = Window(first, last)
    try:
        parse_time(window.annotation.partition("/")[2])
    except ValueError as error:
        raise InputError(f"--end: {error}") from error
    return window


def _moment(flag: str, text: str, since: float) -> float:
    if (seconds := Duration.positive(text)) is not None:
        return since + seconds
    try:
        return parse_time(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}, nor a duration such as 4h") from error


def _annotate(connection: Connection, nodes: list[Node], window: Window | None) -> None:
    """Writes the window on all the nodes, or removes it. A node that refuses does not stop the others."""
    import asyncio

    from lahar import kube
    from lahar.cli.connection import connected
    from lahar.report.text import abridged

    change = {"metadata": {"annotations": {MAINTENANCE_ANNOTATION: window and window.annotation}}}
    refused: dict[str, kube.KubeError] = {}

    async def annotate(client: kube.Client, node: Node) -> None:
        try:
            await kube.patch(client, Node.api, node.metadata, change)
        except kube.KubeError as error:
            refused[node.metadata.name] = error

    async def annotate_all(client: kube.Client) -> None:
        await asyncio.gather(*(annotate(client, node) for node in nodes))

    connected(connection, annotate_all)
    if refused:
        failed = f"{len(refused):,} of {len(nodes):,} nodes may not have been changed ({abridged(sorted(refused))})"
        raise InputError(f"{failed}: {refused[min(refused)]}")


def _tell_of_replaced(names: list[str]) -> None:
    from lahar.report.text import abridged

    if names:
        tell("note", f"a node has one window, so this replaces the earlier one of {abridged(names)}")
