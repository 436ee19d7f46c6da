"""Options that several commands share."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lahar.manifests import InputError

if TYPE_CHECKING:
    from lahar.service.settings import Controller

Kubeconfig = Annotated[
    Path | None, typer.Option(help="Else `$KUBECONFIG`, the pod's service account, or `~/.kube/config`.")
]
SchedulerNames = Annotated[
    list[str], typer.Option("--scheduler-name", help="The `schedulerName` of the pods to place. Repeatable.")
]
DefaultQueue = Annotated[str, typer.Option(help="The queue of PodGroups that name none.")]
PluginsDir = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Python files with plugins and actions of your own.")
]
NodeSelector = Annotated[
    list[str],
    typer.Option(metavar="KEY:VALUE", help="Use only nodes with one of these labels. Repeatable.", show_default=False),
]


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


class OutputOrPage(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lahar {version('lahar')}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")]


def option(panel: str | None, meaning: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=meaning, metavar=metavar, rich_help_panel=panel, **more)


def node_labels(selectors: Iterable[str]) -> set[tuple[str, str]]:
    """Volcano skips an item that it cannot read, and may then use every node. That is too dear a typing error."""
    labels = set()
    for item in filter(str.strip, ",".join(selectors).split(",")):
        key, _, value = map(str.strip, item.partition(":"))
        if not (key and value):
            raise InputError(f"--node-selector: write key:value, with a colon, not {item!r}")
        labels.add((key, value))
    return labels


def controllers_named(text: str) -> frozenset["Controller"]:
    from lahar.service.settings import Controller

    names = {name.strip().lower() for name in text.split(",")} - {""}
    if names != {"none"} and (unknown := names - set(Controller)):
        raise InputError(f"--controllers: there is no {min(unknown)!r}; name {', '.join(Controller)}, or `none` alone")
    return frozenset(controller for controller in Controller if controller in names)
