"""`lahar run`, which schedules a live cluster. Most of its flags are vc-scheduler's, with the same defaults."""

import gc
import logging
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from lahar import limits
from lahar.cli import options
from lahar.cli.go_flags import NOTES
from lahar.cli.options import MONITORING, option
from lahar.cli.terminal import answer_early_signals
from lahar.manifests import InputError, read_configuration
from lahar.objects import KINDS, Metadata, PriorityClass
from lahar.objects.duration import Period
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME

if TYPE_CHECKING:
    from ssl import SSLContext

    from lahar.kube.election import Terms
    from lahar.service.configuration import Reading
    from lahar.service.settings import Endpoints

_PAGE_ADDRESS = "127.0.0.1:8090"

_api = partial(option, under="The API server")
_election = partial(option, under="Leader election")
_monitoring = partial(option, under=MONITORING)

log = logging.getLogger(__name__)


class ApiFlags(NamedTuple):
    """The flags that say where the API server is, and how fast to send it requests."""

    master: Annotated[str | None, _api("The API server, if not the kubeconfig's.", "URL")] = None
    kube_api_qps: Annotated[float, _api("The most requests a second. 0 or less is no limit.", "N")] = 2000
    kube_api_burst: Annotated[int, _api("How many may go at once before that holds.", "N", min=0, max=limits.COUNT)] = (
        2000
    )

    @property
    def request_rate(self) -> float:
        return self.kube_api_qps if self.kube_api_qps > 0 else float("inf")


class ElectionFlags(NamedTuple):
    """The flags for leader election."""

    leader_elect: Annotated[bool, _election("Act only while holding a Lease.")] = True
    leader_elect_resource_name: Annotated[
        str | None, _election("The Lease. Else `volcano`, or `lahar-controller` for the controller.", "NAME")
    ] = None
    leader_elect_resource_namespace: Annotated[str, _election("Its namespace, and the history's.", "NAME")] = (
        "volcano-system"
    )
    lock_object_namespace: Annotated[str | None, typer.Option(hidden=True)] = None
    leader_elect_resource_lock: Annotated[Literal["leases"], typer.Option(hidden=True)] = "leases"
    leader_elect_lease_duration: Annotated[str, _election("A standby waits this long.", "DURATION")] = "15s"
    leader_elect_renew_deadline: Annotated[str, _election("A leader stops if it fails this long.", "DURATION")] = "10s"
    leader_elect_retry_period: Annotated[str, _election("Between attempts.", "DURATION")] = "2s"

    @property
    def namespace(self) -> str:
        return self.lock_object_namespace or self.leader_elect_resource_namespace

    def terms(self, usual_name: str) -> "Terms | None":
        """Checks the flags, and returns the terms of the election, or None if there is to be none."""
        from lahar.kube.election import Terms

        name = usual_name if self.leader_elect_resource_name is None else self.leader_elect_resource_name
        terms = Terms(
            lease=Metadata(name, self.namespace),
            duration=_seconds("--leader-elect-lease-duration", self.leader_elect_lease_duration),
            renew_deadline=_seconds("--leader-elect-renew-deadline", self.leader_elect_renew_deadline),
            retry_period=_seconds("--leader-elect-retry-period", self.leader_elect_retry_period),
        )
        if not self.leader_elect:
            return None
        if not (terms.lease.name and terms.lease.namespace):
            raise InputError("the Lease needs a name and a namespace")
        if terms.duration > limits.COUNT:
            raise InputError(f"--leader-elect-lease-duration: a Lease may last at most {limits.COUNT:,} seconds")
        if not terms.duration > terms.renew_deadline > terms.retry_period:
            raise InputError(
                "the lease duration must be longer than the renew deadline, and that than the retry period"
            )
        return terms


class MonitoringFlags(NamedTuple):
    """The flags for metrics, health checks, the status page and state dumps."""

    enable_metrics: Annotated[bool, _monitoring("Serve /metrics.")] = False
    listen_address: Annotated[str, _monitoring("Where to serve it.", "[HOST]:PORT")] = ":8080"
    metrics_token_file: Annotated[Path | None, _monitoring("Serve it only for this bearer token.", "FILE")] = None
    enable_healthz: Annotated[bool, _monitoring("Serve /healthz and /readyz.")] = False
    healthz_address: Annotated[str, _monitoring("Where to serve them.", "[HOST]:PORT")] = ":11251"
    healthz_timeout: Annotated[str, _monitoring("A loop this slow counts as stuck.", "DURATION")] = "2m"
    tls_cert_file: Annotated[Path | None, _monitoring("Serve those two over TLS.", "FILE")] = None
    tls_private_key_file: Annotated[Path | None, _monitoring("The certificate's key.", "FILE")] = None
    page_address: Annotated[
        str | None, _monitoring(f"Where to serve the page, or `none`. Else {_PAGE_ADDRESS}.", "[HOST]:PORT")
    ] = None
    cache_dumper: Annotated[bool, _monitoring("Dump the state on SIGUSR1, for `lahar plan`.")] = True
    cache_dump_dir: Annotated[Path, _monitoring("Where to.", "FOLDER")] = Path("/tmp")

    def endpoints(self, verbosity: int) -> "Endpoints":
        from lahar.runtime.endpoint import Address
        from lahar.service.settings import Endpoints, PageAddress

        page = self.page_address
        return Endpoints(
            metrics=Address.parse(self.listen_address) if self.enable_metrics else None,
            metrics_token_file=self.metrics_token_file,
            health=Address.parse(self.healthz_address) if self.enable_healthz else None,
            health_tls=_tls(self.tls_cert_file, self.tls_private_key_file),
            health_timeout=_seconds("--healthz-timeout", self.healthz_timeout),
            page=None if page == "none" else PageAddress(Address.parse(page or _PAGE_ADDRESS), bool(page)),
            log_socket_folder=Path(os.environ.get("DEBUG_SOCKET_DIR") or "/tmp/klog-socks"),
            verbosity=verbosity,
            dump_folder=self.cache_dump_dir if self.cache_dumper else None,
        )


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


def run(
    context: typer.Context,
    api: ApiFlags,
    election: ElectionFlags,
    monitoring: MonitoringFlags,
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
    from lahar.runtime.endpoint import ListenError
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
            request_rate=api.request_rate,
            request_burst=api.kube_api_burst,
            kinds=tuple(kind for kind in KINDS if priority_class or kind is not PriorityClass),
            scheduler_names=frozenset(scheduler_names),
            default_queue=default_queue,
            controllers=options.controllers_named(controllers),
            election=election.terms("volcano"),
            history_namespace=election.namespace or ElectionFlags().namespace,
            is_dry_run=dry_run,
            endpoints=monitoring.endpoints(logs.verbosity),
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
    """Reads and loads the configuration. This is called at the start, and again for each reload."""
    from lahar.cli.configurations import DEFAULT_DOCUMENT, load
    from lahar.service.configuration import Reading

    document = None if file is None else read_configuration(file)
    loaded = load(document or DEFAULT_DOCUMENT, plugins_dir, _log_warnings)
    if loaded.hazards and not is_lenient:
        raise InputError(
            f"{file}: it could bind pods that should wait; correct it or pass --lenient-config: {loaded.hazards[0]}"
        )
    return Reading(loaded.configuration, document and document.content)


def _log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)
