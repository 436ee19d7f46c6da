"""`lahar run`."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lahar.cli.config import load
from lahar.cli.options import DefaultQueue, Kubeconfig, SchedulerNames
from lahar.cluster import Cluster
from lahar.manifests import InputError, read_configuration
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.report.text import printable
from lahar.scheduler import Configuration


def run(
    kubeconfig: Kubeconfig = None,
    master: Annotated[str | None, typer.Option(metavar="URL", help="The API server, if not the kubeconfig's.")] = None,
    scheduler_conf: Annotated[
        str | None, typer.Option(metavar="FILE", help="The configuration, reloaded live. Else Volcano's default.")
    ] = None,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    lenient_config: Annotated[
        bool, typer.Option("--lenient-config", help="Accept a configuration that looks mistyped.")
    ] = False,
    enable_metrics: Annotated[bool, typer.Option("--enable-metrics", help="Serve `/metrics`.")] = False,
    listen_address: Annotated[str, typer.Option(metavar="[HOST]:PORT", help="Where to serve them.")] = ":8080",
    leader_elect: str = "true",
    controllers: str = "podgroup,queue",
) -> None:
    """Schedule a live cluster, until SIGTERM or Ctrl-C."""
    # These take longer to import than the other commands take to run.
    import asyncio

    from lahar.kube import KubeError
    from lahar.runtime.endpoint import Address, ListenError
    from lahar.service import ConfigurationSource, serve
    from lahar.service.settings import Controller, Settings

    file = Path(scheduler_conf) if scheduler_conf else None
    source = ConfigurationSource(file, partial(_read, scheduler_conf, is_lenient=lenient_config))
    cluster = Cluster(scheduler_names, default_queue)
    _log_to_standard_error()
    try:
        address = Address.parse(listen_address) if enable_metrics else None
        settings = Settings(
            kubeconfig=kubeconfig,
            master=master,
            scheduler_names=frozenset(scheduler_names),
            default_queue=default_queue,
            controllers=frozenset(Controller(name) for name in controllers.split(",") if name != "none"),
            metrics_address=address,
        )
        asyncio.run(serve(source, cluster, settings))
    except (KubeError, ListenError) as error:
        raise InputError(str(error)) from error


def _read(file: str | None, *, is_lenient: bool) -> Configuration:
    loaded = load(None if file is None else read_configuration(file))
    if loaded.hazards and not is_lenient:
        raise InputError(
            f"{file}: this could bind gangs in part, so correct it or pass --lenient-config: {loaded.hazards[0]}"
        )
    return loaded.configuration


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
