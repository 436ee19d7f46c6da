"""`lahar run`. Its flags are vc-scheduler's, with the same defaults, and a few of its own."""

import gc
import logging
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lahar.cli.config import load
from lahar.cli.go_flags import NOTES
from lahar.cli.options import (
    DefaultQueue,
    Kubeconfig,
    NodeSelector,
    PluginsDir,
    SchedulerNames,
    Version,
    controllers_named,
    node_labels,
    option,
)
from lahar.cli.terminal import answer_early_signals
from lahar.cluster import Cluster
from lahar.manifests import InputError, read_configuration
from lahar.objects import KINDS, Metadata, PriorityClass
from lahar.objects.duration import Period
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME

if TYPE_CHECKING:
    from ssl import SSLContext

    from lahar.service.configuration import Reading

log = logging.getLogger(__name__)

LEAD_LOST = 1
PAGE_ADDRESS = "127.0.0.1:8090"

_API, _ELECTION, _WATCHING = "The API server", "Leader election", "Metrics, health and logs"


def run(
    context: typer.Context,
    scheduler_conf: Annotated[
        str | None, option(None, "The configuration, reloaded live. Else Volcano's default.", "FILE")
    ] = None,
    disable_default_scheduler_config: Annotated[bool, option(None, "Refuse to run without one.")] = False,
    lenient_config: Annotated[bool, option(None, "Accept a configuration that looks mistyped.")] = False,
    plugins_dir: PluginsDir = None,
    dry_run: Annotated[bool, option(None, "Write nothing, and log where the acting scheduler differs.")] = False,
    scheduler_names: SchedulerNames = [SCHEDULER_NAME],
    node_selector: NodeSelector = [],
    default_queue: DefaultQueue = DEFAULT_QUEUE,
    priority_class: Annotated[bool, option(None, "Give jobs the priority of their class.")] = True,
    controllers: Annotated[str, option(None, "The controllers to run, or `none`.", "NAMES")] = "podgroup,queue",
    kubeconfig: Kubeconfig = None,
    master: Annotated[str | None, option(_API, "The API server, if not the kubeconfig's.", "URL")] = None,
    kube_api_qps: Annotated[float, option(_API, "The most requests a second. 0 or less is no limit.")] = 2000,
    kube_api_burst: Annotated[int, option(_API, "How many may go at once before that holds.", min=0)] = 2000,
    leader_elect: Annotated[bool, option(_ELECTION, "Schedule only while holding a Lease.")] = True,
    leader_elect_resource_name: Annotated[str, option(_ELECTION, "The Lease.", "NAME")] = "volcano",
    leader_elect_resource_namespace: Annotated[str, option(_ELECTION, "Its namespace.", "NAME")] = "volcano-system",
    lock_object_namespace: Annotated[str | None, typer.Option(hidden=True)] = None,
    leader_elect_resource_lock: Annotated[Literal["leases"], typer.Option(hidden=True)] = "leases",
    leader_elect_lease_duration: Annotated[str, option(_ELECTION, "A standby waits this long.", "TIME")] = "15s",
    leader_elect_renew_deadline: Annotated[str, option(_ELECTION, "A leader that cannot renew stops.", "TIME")] = "10s",
    leader_elect_retry_period: Annotated[str, option(_ELECTION, "Between attempts.", "TIME")] = "2s",
    enable_metrics: Annotated[bool, option(_WATCHING, "Serve `/metrics`.")] = False,
    listen_address: Annotated[str, option(_WATCHING, "Where to serve them.", "[HOST]:PORT")] = ":8080",
    enable_healthz: Annotated[bool, option(_WATCHING, "Serve `/healthz` and `/readyz`.")] = False,
    healthz_address: Annotated[str, option(_WATCHING, "Where to serve them.", "[HOST]:PORT")] = ":11251",
    healthz_timeout: Annotated[str, option(_WATCHING, "A loop this slow counts as stuck.", "TIME")] = "2m",
    tls_cert_file: Annotated[Path | None, option(_WATCHING, "Serve those two over TLS.", "FILE")] = None,
    tls_private_key_file: Annotated[Path | None, option(_WATCHING, "The certificate's key.", "FILE")] = None,
    page_address: Annotated[
        str | None, option(_WATCHING, f"Where to serve the page, or `none`. Else {PAGE_ADDRESS}.", "[HOST]:PORT")
    ] = None,
    log_format: Annotated[Literal["text", "json"], option(_WATCHING, "Of each line of the log.")] = "text",
    verbosity: Annotated[int, option(_WATCHING, "4 adds reasons and cycles, 6 requests.", "N", "--v", "-v")] = 0,
    cache_dumper: Annotated[bool, option(_WATCHING, "Dump the state on SIGUSR1, for `lahar plan`.")] = True,
    cache_dump_dir: Annotated[Path, option(_WATCHING, "Where to.", "FOLDER")] = Path("/tmp"),
    version: Version = False,
) -> None:
    """Schedule a live cluster, until SIGTERM or Ctrl-C.

    It takes all of vc-scheduler's flags, as in `--leader-elect=false`. Those not listed here have no effect.
    """
    answer_early_signals()
    gc.disable()
    # These take longer to import than the other commands take to run.
    import asyncio

    from lahar.kube import KubeError
    from lahar.kube.election import LeadLostError, Terms
    from lahar.runtime.address import Address, ListenError
    from lahar.runtime.logs import Format, log_to_standard_error
    from lahar.service import ConfigurationSource, serve
    from lahar.service.settings import Endpoints, PageAddress, Settings

    # Modules are never garbage, so no collection need walk them.
    gc.freeze()
    gc.enable()

    if disable_default_scheduler_config and not scheduler_conf:
        raise InputError("--disable-default-scheduler-config needs --scheduler-conf")
    if os.environ.get("MULTI_SCHEDULER_ENABLE") == "true" and not (leader_elect or dry_run):
        raise InputError("MULTI_SCHEDULER_ENABLE is set, but replicas cannot share the work: pass --leader-elect=true")
    terms = Terms(
        lease=Metadata(leader_elect_resource_name, lock_object_namespace or leader_elect_resource_namespace),
        duration=_seconds("--leader-elect-lease-duration", leader_elect_lease_duration),
        renew_deadline=_seconds("--leader-elect-renew-deadline", leader_elect_renew_deadline),
        retry_period=_seconds("--leader-elect-retry-period", leader_elect_retry_period),
    )
    if leader_elect and not (terms.lease.name and terms.lease.namespace):
        raise InputError("the Lease needs a name and a namespace")
    if leader_elect and not terms.duration > terms.renew_deadline > terms.retry_period:
        raise InputError("the lease duration must be longer than the renew deadline, and that than the retry period")
    cluster = Cluster(scheduler_names, default_queue, node_labels(node_selector))
    log_to_standard_error(Format(log_format), verbosity)
    try:
        settings = Settings(
            kubeconfig=kubeconfig,
            master=master,
            request_rate=kube_api_qps if kube_api_qps > 0 else float("inf"),
            request_burst=kube_api_burst,
            kinds=tuple(kind for kind in KINDS if priority_class or kind is not PriorityClass),
            scheduler_names=frozenset(scheduler_names),
            default_queue=default_queue,
            controllers=controllers_named(controllers),
            election=terms if leader_elect else None,
            is_dry_run=dry_run,
            endpoints=Endpoints(
                metrics=Address.parse(listen_address) if enable_metrics else None,
                health=Address.parse(healthz_address) if enable_healthz else None,
                health_tls=_tls(tls_cert_file, tls_private_key_file),
                health_timeout=_seconds("--healthz-timeout", healthz_timeout),
                page=None
                if page_address == "none"
                else PageAddress(Address.parse(page_address or PAGE_ADDRESS), bool(page_address)),
                log_socket_folder=Path(os.environ.get("DEBUG_SOCKET_DIR") or "/tmp/klog-socks"),
                verbosity=verbosity,
                dump_folder=cache_dump_dir if cache_dumper else None,
            ),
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
        raise typer.Exit(LEAD_LOST) from error


def _read(file: str | None, plugins_dir: Path | None, *, is_lenient: bool) -> "Reading":
    from lahar.service.configuration import Reading

    document = None if file is None else read_configuration(file)
    loaded = load(document, warn=_log_warnings, plugins_dir=plugins_dir)
    if loaded.hazards and not is_lenient:
        raise InputError(
            f"{file}: it could bind pods that should wait; correct it or pass --lenient-config: {loaded.hazards[0]}"
        )
    return Reading(loaded.configuration, document and document.content)


def _log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)


def _seconds(flag: str, text: str) -> float:
    try:
        return Period.parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from error


def _tls(certificate: Path | None, key: Path | None) -> "SSLContext | None":
    import ssl

    if not (certificate or key):
        return None
    if not (certificate and key):
        raise InputError("--tls-cert-file and --tls-private-key-file go together")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        tls.load_cert_chain(certificate, key)
    except OSError as error:
        raise InputError(f"cannot use the certificate {certificate} with the key {key}: {error}") from error
    return tls
