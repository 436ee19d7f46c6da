"""`lahar run`."""

import gc
import logging
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lahar.cli import options
from lahar.cli.go_flags import NOTES
from lahar.cli.options import option
from lahar.cli.run_flags import Api, Election, Watching
from lahar.cli.terminal import answer_early_signals
from lahar.manifests import InputError, read_configuration
from lahar.objects import KINDS, PriorityClass
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME

if TYPE_CHECKING:
    from lahar.service.configuration import Reading

log = logging.getLogger(__name__)


def run(
    context: typer.Context,
    api: Api,
    election: Election,
    watching: Watching,
    logs: options.Logging,
    kubeconfig: options.Kubeconfig = None,
    scheduler_conf: Annotated[str | None, option("The configuration, reloaded live. Else Volcano's.", "FILE")] = None,
    disable_default_scheduler_config: Annotated[bool, option("Refuse to run without one.")] = False,
    lenient_config: Annotated[bool, option("Accept a configuration that looks mistyped.")] = False,
    plugins_dir: options.PluginsDir = None,
    dry_run: Annotated[bool, option("Write nothing, and log where the acting scheduler differs.")] = False,
    scheduler_names: options.SchedulerNames = [SCHEDULER_NAME],
    default_queue: options.DefaultQueue = DEFAULT_QUEUE,
    node_selector: options.NodeSelector = [],
    priority_class: Annotated[bool, option("Give jobs the priority of their class.")] = True,
    controllers: options.Controllers = options.EVERY_CONTROLLER,
    version: options.Version = False,
) -> None:
    """Schedule a live cluster.

    It takes all of vc-scheduler's flags, as in --leader-elect=false. Those not listed here have no effect.

    Examples:
      lahar run --dry-run
      lahar run --scheduler-conf scheduler.conf --enable-metrics --enable-healthz

    Exit status: 0 after SIGTERM or Ctrl-C, 1 if it has lost the Lease, and 2 if its set-up is wrong.
    """
    answer_early_signals()
    gc.disable()
    import asyncio

    from lahar.cluster import Cluster
    from lahar.kube import KubeError
    from lahar.kube.election import LeadLostError
    from lahar.runtime.address import ListenError
    from lahar.service import ConfigurationSource, serve
    from lahar.service.settings import Settings

    # Modules are never garbage, so no collection need walk them.
    gc.freeze()
    gc.enable()

    if disable_default_scheduler_config and not scheduler_conf:
        raise InputError("--disable-default-scheduler-config needs --scheduler-conf")
    if os.environ.get("MULTI_SCHEDULER_ENABLE") == "true" and not (election.leader_elect or dry_run):
        raise InputError("MULTI_SCHEDULER_ENABLE is set, but replicas cannot share the work: pass --leader-elect=true")
    cluster = Cluster(scheduler_names, default_queue, options.node_labels(node_selector))
    logs.start()
    try:
        settings = Settings(
            kubeconfig=kubeconfig,
            master=api.master,
            request_rate=api.kube_api_qps if api.kube_api_qps > 0 else float("inf"),
            request_burst=api.kube_api_burst,
            kinds=tuple(kind for kind in KINDS if priority_class or kind is not PriorityClass),
            scheduler_names=frozenset(scheduler_names),
            default_queue=default_queue,
            controllers=options.controllers_named(controllers),
            election=election.terms(),
            is_dry_run=dry_run,
            endpoints=watching.endpoints(logs.verbosity),
        )
        file = Path(scheduler_conf) if scheduler_conf else None
        source = ConfigurationSource(file, partial(_read, scheduler_conf, plugins_dir, is_lenient=lenient_config))
        for note in context.meta[NOTES]:
            log.info("%s", note)
        asyncio.run(serve(source, cluster, settings))
    except (KubeError, ListenError) as error:
        raise InputError(str(error)) from error
    except LeadLostError as error:
        log.error("no longer leading: %s", error)
        raise typer.Exit(1) from error


def _read(file: str | None, plugins_dir: Path | None, *, is_lenient: bool) -> "Reading":
    from lahar.cli.configurations import VOLCANO_S, load
    from lahar.service.configuration import Reading

    document = None if file is None else read_configuration(file)
    loaded = load(document or VOLCANO_S, plugins_dir, _log_warnings)
    if loaded.hazards and not is_lenient:
        raise InputError(
            f"{file}: it could bind pods that should wait; correct it or pass --lenient-config: {loaded.hazards[0]}"
        )
    return Reading(loaded.configuration, document and document.content)


def _log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)
