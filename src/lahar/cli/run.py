"""`lahar run`."""

import logging
from typing import Annotated

import typer

from lahar.cli.config import load
from lahar.cli.options import DefaultQueue, Kubeconfig, SchedulerNames
from lahar.cluster import Cluster
from lahar.manifests import InputError, read_configuration
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.text import printable
from lahar.scheduler import Scheduler


def run(
    kubeconfig: Kubeconfig = None,
    master: Annotated[str | None, typer.Option(metavar="URL", help="The API server, if not the kubeconfig's.")] = None,
    scheduler_conf: Annotated[
        str | None, typer.Option(metavar="FILE", help="The scheduler configuration. Else Volcano's default.")
    ] = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    lenient_config: Annotated[
        bool, typer.Option("--lenient-config", help="Accept a configuration that looks mistyped.")
    ] = False,
) -> None:
    """Schedule a live cluster, until SIGTERM or Ctrl-C."""
    loaded = load(None if scheduler_conf is None else read_configuration(scheduler_conf))
    if loaded.hazards and not lenient_config:
        raise InputError(
            f"{scheduler_conf}: this could bind gangs in part, so correct it or pass --lenient-config: "
            + loaded.hazards[0]
        )

    # These take longer to import than the other commands take to run.
    import asyncio

    from lahar.kube import KubeError
    from lahar.service import serve

    _log_to_standard_error()
    scheduler, cluster = Scheduler(loaded.configuration), Cluster(scheduler_names, default_queue)
    try:
        asyncio.run(serve(scheduler, cluster, default_queue, kubeconfig, master))
    except KubeError as error:
        raise InputError(str(error)) from error


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
