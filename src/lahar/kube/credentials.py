"""Finds out where the API server is and who we are, through the official `kubernetes` package, and keeps that fresh.

Loading and refreshing block, and may run a credential plugin. So `Login` does both in a thread.
"""

import asyncio
import logging
import os
import re
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import msgspec
from yarl import URL

from lahar.kube.errors import CredentialsError, one_line
from lahar.kube.postponed_imports import postponing

with postponing(
    *(f"kubernetes.{part}" for part in ("client.api_client", "dynamic", "informer", "stream", "utils", "watch")),
    *("oauthlib.oauth2", "requests_oauthlib"),
):
    from kubernetes import client, config
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
# The package has remembered the stand-in for this class. A user's plugin that asks for it must get the real one.
vars(client).pop("ApiClient", None)

log = logging.getLogger(__name__)

_HOME_KUBECONFIG = "~/.kube/config"
_POD_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
# The package names a faulty entry by quoting all of it, secrets included.
_QUOTED_ENTRY = re.compile(r"/\{.*\}")

REFRESH_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Credentials:
    """The server's address, and all that is needed to connect to it and to authenticate."""

    origin: str
    server: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    authorization: str | None = field(repr=False)
    configuration: Configuration = field(repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()
    """The headers that ask the server to treat us as another user."""
    namespace: str = "default"
    """This is the one that kubectl would use: the context's, or the pod's own."""

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The headers that say who we are. As in kubectl, a token is never sent over plain HTTP."""
        if self.authorization and self.server.startswith("https:"):
            return [("Authorization", self.authorization), *self.impersonation]
        return list(self.impersonation)

    def refreshed(self) -> Self:
        """Returns credentials with a new token, if the old one is about to expire or the pod has been given another."""
        with _failures_of(self.origin):
            authorization = _authorization(self.configuration)
        return self if authorization == self.authorization else replace(self, authorization=authorization)


class _User(msgspec.Struct):
    """The fields of a kubeconfig's user that the package does not read."""

    name: str | None = msgspec.field(name="as", default=None)
    uid: str | None = msgspec.field(name="as-uid", default=None)
    groups: list[str] | None = msgspec.field(name="as-groups", default=None)
    extra: dict[str, list[str]] | None = msgspec.field(name="as-user-extra", default=None)


class _Cluster(msgspec.Struct, rename="kebab"):
    """The fields of a kubeconfig's cluster that the package misreads."""

    insecure_skip_tls_verify: bool | None = None
    """It is here to have its type checked, because the package takes the text "false" for true."""
    proxy_url: str | None = None


def load_credentials(kubeconfig: Path | None, master: str | None, context: str | None = None) -> Credentials:
    """Loads from the first of these: `kubeconfig`, $KUBECONFIG, the pod's service account, ~/.kube/config.

    `master` replaces the server's address. It is enough by itself for a server that asks for no credentials.
    `context` replaces the kubeconfig's current context.
    """
    files = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    if not (files or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _from_service_account(master)
    if not files and master and not _any_exists(_HOME_KUBECONFIG):
        with _failures_of("master"):
            return _assemble("master", Configuration(), master)
    return _from_kubeconfig(files or _HOME_KUBECONFIG, master, context)


def _from_service_account(master: str | None) -> Credentials:
    origin = "the pod's service account"
    with _failures_of(origin):
        configuration = Configuration()
        config.load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
        credentials, own = _assemble(origin, configuration, master), Path(_POD_NAMESPACE)
        return replace(credentials, namespace=own.read_text().strip()) if own.exists() else credentials


def _from_kubeconfig(files: str, master: str | None, context: str | None) -> Credentials:
    origin = f"kubeconfig {files}"
    if not _any_exists(files):
        raise CredentialsError(f"{origin}: no such file")
    with _failures_of(origin):
        configuration = Configuration(host="")  # Left alone, a cluster without a `server` would mean localhost.
        user, cluster, namespace = _load_kubeconfig(files, configuration, context)
        if cluster.proxy_url:
            configuration.no_proxy = ""  # $NO_PROXY makes exceptions only to a proxy that the environment names.
        credentials = _assemble(origin, configuration, master)
        credentials = replace(credentials, impersonation=_impersonation(user), namespace=namespace)
    if credentials.server.startswith("https:") and not (credentials.authorization or configuration.cert_file):
        raise CredentialsError(f"{origin}: its user has neither a token nor a client certificate")
    return credentials


def _load_kubeconfig(files: str, configuration: Configuration, context: str | None) -> tuple[_User, _Cluster, str]:
    """Fills in `configuration`, and returns the user, cluster and namespace of this context or the current one."""
    merger = KubeConfigMerger(files)  # type: ignore[no-untyped-call]
    # For kubectl, the first file that names a context decides. The package would take the last, and so another cluster.
    contexts = (context, *(file.get("current-context") for file in merger.config_files.values()))
    loader = KubeConfigLoader(merger.config, next(filter(None, contexts), None), config_base_path=None)  # type: ignore[no-untyped-call]

    def entry(kind: str) -> Any:
        name = loader.current_context["context"].get(kind)
        found = merger.config[f"{kind}s"].get_with_name(name, safe=True)
        return found[kind].value if found else {}

    user, cluster = msgspec.convert(entry("user"), _User), msgspec.convert(entry("cluster"), _Cluster)
    loader.load_and_set(configuration)  # type: ignore[no-untyped-call]
    return user, cluster, str(loader.current_context["context"].get("namespace") or "default")


def _impersonation(user: _User) -> tuple[tuple[str, str], ...]:
    if not user.name:
        if user.uid or user.groups or user.extra:
            raise ValueError("`as-uid`, `as-groups` and `as-user-extra` need a user name in `as`")
        return ()
    headers = [("Impersonate-User", user.name)]
    headers += [("Impersonate-Uid", user.uid)] if user.uid else []
    headers += [("Impersonate-Group", group) for group in user.groups or ()]
    for key, values in (user.extra or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # The server would strip a name of blanks down to nothing, and then treat us as the user who logged in.
    if not (user.name.strip() and all(value.isprintable() for _, value in headers)):
        raise ValueError("each value of `as`, `as-uid`, `as-groups` and `as-user-extra` must be one line of text")
    return tuple(headers)


def _any_exists(files: str) -> bool:
    return any(Path(file).expanduser().exists() for file in files.split(os.pathsep) if file)


def _assemble(origin: str, configuration: Configuration, master: str | None) -> Credentials:
    authorization = _authorization(configuration)
    if master:
        configuration.host = master
    server = URL(configuration.host)
    if server.scheme not in ("https", "http") or not server.host:
        raise ValueError(f"the server's address must be like https://host:6443, not {configuration.host!r}")
    return Credentials(
        origin=origin,
        server=str(server).rstrip("/"),
        tls=_tls_context(configuration),
        tls_server_name=configuration.tls_server_name,
        proxy=_proxy(configuration),
        authorization=authorization,
        configuration=configuration,
    )


def _proxy(configuration: Configuration) -> str | None:
    if not configuration.proxy:
        return None
    from kubernetes.client.rest import should_bypass_proxies  # It is slow to import, and few clusters need it.

    return None if should_bypass_proxies(configuration.host, configuration.no_proxy or "") else configuration.proxy


def _authorization(configuration: Configuration) -> str | None:
    header: str = (configuration.get_api_key_with_prefix("BearerToken") or "").strip()  # Token files end in a newline.
    if not header.isprintable():
        raise ValueError("the token must be one line of text")
    return header or None


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # As kubectl does: trust an intermediate authority, and do without extensions that older clusters' ones lack.
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        trust_anyone(context)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context


def trust_anyone(context: ssl.SSLContext) -> None:
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE


@contextmanager
def _failures_of(origin: str) -> Iterator[None]:
    """Turns each way in which the `kubernetes` package fails into a `CredentialsError`.

    A malformed file raises whatever Python happens to. A credential plugin that fails raises nothing: the package logs
    it to the root logger and goes on as anonymous.
    """
    thread = threading.get_ident()
    complaints: list[str] = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            complaints.append(record.getMessage())
        return record.thread != thread

    logging.root.addFilter(intercept)
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise CredentialsError(f"{origin}: not laid out as a kubeconfig") from error
    except Exception as error:
        raise CredentialsError(f"{origin}: {_QUOTED_ENTRY.sub('', one_line(str(error)))}") from error
    finally:
        logging.root.removeFilter(intercept)
    if complaints:
        raise CredentialsError(f"{origin}: the credential plugin failed: {one_line(complaints[0])}")


class Login:
    """Keeps the current credentials, and renews them without blocking the event loop."""

    def __init__(self, load: Callable[[], Credentials], credentials: Credentials) -> None:
        self.credentials = credentials
        self._load = load
        self._reloading: asyncio.Task[None] | None = None

    async def replace(self, rejected: Credentials) -> Credentials:
        """Loads the credentials again, once for all requests that were rejected together.

        Unlike a refresh, this also finds a new token file.
        """
        if self.credentials is rejected:
            if self._reloading is None or self._reloading.done():
                self._reloading = asyncio.create_task(self._reload())
            await asyncio.shield(self._reloading)
        return self.credentials

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            old = self.credentials
            try:
                new = await asyncio.to_thread(old.refreshed)
            except CredentialsError as error:
                log.warning("keeping the old token: %s", error)
            else:
                if self.credentials is old:  # If they were reloaded in the meantime, those are newer.
                    self.credentials = new

    async def _reload(self) -> None:
        log.info("the API server rejected our credentials: loading them again")
        self.credentials = await asyncio.to_thread(self._load)


@asynccontextmanager
async def log_in(load: Callable[[], Credentials]) -> AsyncIterator[Login]:
    """Loads the credentials, and refreshes them in the background for as long as the context lasts."""
    login = Login(load, await asyncio.to_thread(load))
    refreshing = asyncio.create_task(login.keep_fresh())
    try:
        yield login
    finally:
        refreshing.cancel()
