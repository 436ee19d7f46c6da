"""The flags of `lahar run` that come in groups. Most are vc-scheduler's, with the same defaults."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from lahar import limits
from lahar.cli.options import WATCHING, option
from lahar.manifests import InputError
from lahar.objects import Metadata
from lahar.objects.duration import Period

if TYPE_CHECKING:
    from ssl import SSLContext

    from lahar.kube.election import Terms
    from lahar.service.settings import Endpoints

_PAGE_ADDRESS = "127.0.0.1:8090"

_api = partial(option, under="The API server")
_election = partial(option, under="Leader election")
_watching = partial(option, under=WATCHING)


class Api(NamedTuple):
    master: Annotated[str | None, _api("The API server, if not the kubeconfig's.", "URL")] = None
    kube_api_qps: Annotated[float, _api("The most requests a second. 0 or less is no limit.", "N")] = 2000
    kube_api_burst: Annotated[int, _api("How many may go at once before that holds.", "N", min=0, max=limits.COUNT)] = (
        2000
    )


class Election(NamedTuple):
    leader_elect: Annotated[bool, _election("Schedule only while holding a Lease.")] = True
    leader_elect_resource_name: Annotated[str, _election("The Lease.", "NAME")] = "volcano"
    leader_elect_resource_namespace: Annotated[str, _election("Its namespace.", "NAME")] = "volcano-system"
    lock_object_namespace: Annotated[str | None, typer.Option(hidden=True)] = None
    leader_elect_resource_lock: Annotated[Literal["leases"], typer.Option(hidden=True)] = "leases"
    leader_elect_lease_duration: Annotated[str, _election("A standby waits this long.", "DURATION")] = "15s"
    leader_elect_renew_deadline: Annotated[str, _election("A leader stops if it fails this long.", "DURATION")] = "10s"
    leader_elect_retry_period: Annotated[str, _election("Between attempts.", "DURATION")] = "2s"

    def terms(self) -> "Terms | None":
        from lahar.kube.election import Terms

        namespace = self.lock_object_namespace or self.leader_elect_resource_namespace
        terms = Terms(
            lease=Metadata(self.leader_elect_resource_name, namespace),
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


class Watching(NamedTuple):
    enable_metrics: Annotated[bool, _watching("Serve /metrics.")] = False
    listen_address: Annotated[str, _watching("Where to serve it.", "[HOST]:PORT")] = ":8080"
    metrics_token_file: Annotated[Path | None, _watching("Serve it only for this bearer token.", "FILE")] = None
    enable_healthz: Annotated[bool, _watching("Serve /healthz and /readyz.")] = False
    healthz_address: Annotated[str, _watching("Where to serve them.", "[HOST]:PORT")] = ":11251"
    healthz_timeout: Annotated[str, _watching("A loop this slow counts as stuck.", "DURATION")] = "2m"
    tls_cert_file: Annotated[Path | None, _watching("Serve those two over TLS.", "FILE")] = None
    tls_private_key_file: Annotated[Path | None, _watching("The certificate's key.", "FILE")] = None
    page_address: Annotated[
        str | None, _watching(f"Where to serve the page, or `none`. Else {_PAGE_ADDRESS}.", "[HOST]:PORT")
    ] = None
    cache_dumper: Annotated[bool, _watching("Dump the state on SIGUSR1, for `lahar plan`.")] = True
    cache_dump_dir: Annotated[Path, _watching("Where to.", "FOLDER")] = Path("/tmp")

    def endpoints(self, verbosity: int) -> "Endpoints":
        from lahar.runtime.address import Address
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
