"""Flags that several commands share, so that each means the same everywhere."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from lahar.manifests import InputError
from lahar.objects import Metadata
from lahar.objects.maintenance import parse_time
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME

if TYPE_CHECKING:
    from lahar.service.settings import ControllerName

MONITORING = "Metrics, health and logs"
EVERY_CONTROLLER = "podgroup,queue"
NAME = r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?"
"""The pattern of an object's name, as Kubernetes allows it."""


def option(meaning: str, metavar: str | None = None, *names: str, under: str | None = None, **more: Any) -> Any:
    """Declares a flag that takes a value. `under` is the heading under which the help lists it."""
    return typer.Option(*names, help=meaning, metavar=metavar, rich_help_panel=under, **more)


def switch(meaning: str, name: str, *, under: str | None = None, **more: Any) -> Any:
    """Declares a flag that takes no value, and has no `--no-` form."""
    return option(meaning, None, name, under=under, **more)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lahar {version('lahar')}")
        raise typer.Exit


Version = Annotated[bool, switch("Print the version.", "--version", callback=_print_version, is_eager=True)]
Output = Annotated[Literal["table", "json"], option("For people, or for programs.", None, "--output", "-o")]
OutputOrPage = Annotated[
    Literal["table", "json", "html"], option("For people, for programs, or as a page.", None, "--output", "-o")
]
Kubeconfig = Annotated[
    Path | None, option("The cluster's. Else $KUBECONFIG, the pod's service account, or ~/.kube/config.", "FILE")
]
Context = Annotated[str | None, option("The kubeconfig's context. Else its current one.", "NAME")]
Namespace = Annotated[str | None, option("The namespace. Else the context's.", "NAME", "--namespace", "-n")]
AllNamespaces = Annotated[bool, option("Look in every namespace.", None, "--all-namespaces", "-A")]
JobName = Annotated[str, typer.Argument(metavar="NAME", help="A job, as `lahar jobs` shows it.")]
SchedulerNames = Annotated[
    list[str], option("The schedulerName of the pods to place. Repeatable.", "NAME", "--scheduler-name")
]
DefaultQueue = Annotated[str, option("The queue of PodGroups that name none.", "NAME")]
PluginsDir = Annotated[Path | None, option("Python files with plugins of your own.", "FOLDER")]
NodeSelector = Annotated[list[str], option("Use only nodes with one of these labels. Repeatable.", "KEY:VALUE")]
Configs = Annotated[
    list[str],
    option(
        "A scheduler configuration. Else one among the files, or `default`, which is Volcano's.", "FILE", "--config"
    ),
]
Controllers = Annotated[str, option("Lahar's controllers that run, or `none`.", "NAMES")]


class NotAllowedError(InputError):
    """The user may not read the whole cluster."""


class Connection(NamedTuple):
    """The flags that choose the cluster, as kubectl's do."""

    kubeconfig: Kubeconfig = None
    context: Context = None

    @property
    def kubectl_flags(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self._asdict().items() if value]


class Logging(NamedTuple):
    """The flags that set up the log of `run` and `agent`."""

    log_format: Annotated[Literal["text", "json"], option("Of each line of the log.", under=MONITORING)] = "text"
    verbosity: Annotated[
        int, option("How much to log: 4 adds detail, and 6 every request.", "N", "--v", "-v", under=MONITORING)
    ] = 0

    def start(self) -> None:
        from lahar.runtime.logs import Format, log_to_standard_error

        log_to_standard_error(Format(self.log_format), self.verbosity)


def node_labels(selectors: Iterable[str]) -> set[tuple[str, str]]:
    """Parses the values of `--node-selector` into pairs of key and value.

    An item that cannot be read is an error. Volcano skips it and may then use every node, which is too high a price for
    a typing mistake.
    """
    labels = set()
    for item in filter(str.strip, ",".join(selectors).split(",")):
        key, _, value = map(str.strip, item.partition(":"))
        if not (key and value):
            raise InputError(f"--node-selector: write key:value, with a colon, not {item!r}")
        labels.add((key, value))
    return labels


def controllers_named(text: str) -> frozenset["ControllerName"]:
    from lahar.service.settings import ControllerName

    names = {name.strip().lower() for name in text.split(",")} - {""}
    if names != {"none"} and (unknown := names - set(ControllerName)):
        known = ", ".join(ControllerName)
        raise InputError(f"--controllers: there is no {min(unknown)!r}; name {known}, or `none` alone")
    return frozenset(controller for controller in ControllerName if controller in names)


def namespaced(flag: str, text: str) -> Metadata:
    if not re.fullmatch(f"{NAME}/{NAME}", text):
        raise InputError(f"{flag}: write namespace/name, not {text!r}")
    namespace, name = text.split("/")
    return Metadata(name, namespace)


def _moment(text: str) -> float:
    try:
        return parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


class Sources(NamedTuple):
    """The flags that tell `plan`, `queues`, `usage` and `explain` what to look at."""

    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Manifests or a dump, a folder of them, or `-` for a pipe.")
    ] = []
    live: Annotated[bool, switch("Read the live cluster.", "--cluster")] = False
    kubeconfig: Kubeconfig = None
    context: Context = None
    configs: Configs = []
    plugins_dir: PluginsDir = None
    now: Annotated[float | None, option("As of this time, such as 2026-01-01T12:00:00Z.", "TIME", parser=_moment)] = (
        None
    )
    scheduler_names: SchedulerNames = [SCHEDULER_NAME]
    default_queue: DefaultQueue = DEFAULT_QUEUE
    node_selector: NodeSelector = []

    @property
    def connection(self) -> Connection:
        return Connection(self.kubeconfig, self.context)
