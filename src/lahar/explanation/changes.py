"""A change to one limit: as a trial applies it, and as a person would."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import fields, replace

from lahar.manifests.workloads import api_group
from lahar.objects import Api, Metadata, Object
from lahar.objects.resources import Resources
from lahar.scheduler import Configuration

Patch = dict[str, Any]
"""A JSON merge patch."""


class Edit(NamedTuple):
    target: Object
    patch: Patch


class Kubectl(NamedTuple):
    arguments: Sequence[str]
    input: str = ""

    def typed(self, kubeconfig: Path | None) -> str:
        """For a shell. It must go to the cluster that was asked about."""
        command = shlex.join(["kubectl", *([f"--kubeconfig={kubeconfig}"] if kubeconfig else []), *self.arguments])
        return f"printf %s {shlex.quote(self.input)} | {command}" if self.input else command


class Change(NamedTuple):
    words: str
    commands: Sequence[Kubectl] = ()
    edits: Sequence[Edit] = ()
    """What the scheduler sees of it, once the controllers have done their part."""
    configuration: Configuration | None = None

    @classmethod
    def by_patch(cls, words: str, target: Object, patch: Patch) -> "Change":
        return cls(words, [patch_command(target.api, target.metadata, patch)], [Edit(target, patch)])


def patch_command(api: Api, target: Metadata, patch: Patch | list[Patch]) -> Kubectl:
    """A list is a JSON patch. The kind comes before the name, so that no name can pass for a flag."""
    kind = ".".join(filter(None, [api.kind.lower(), api_group(api.api_version)]))
    namespace = [f"--namespace={target.namespace}"] if target.namespace else []
    how = "--type=json" if isinstance(patch, list) else "--type=merge"
    return Kubectl(["patch", f"{kind}/{target.name}", *namespace, how, "-p", _compact(patch)])


def create_command(manifest: Patch) -> Kubectl:
    return Kubectl(["create", "-f", "-"], _compact(manifest))


def patched(value: Any, patch: Any) -> Any:
    """Merges a patch into a struct. A null restores a field's default, and a number as a key stands for a position."""
    if not isinstance(patch, dict):
        return patch
    if isinstance(value, Resources):
        return Resources(value | Resources.parse(patch))
    if isinstance(value, tuple):
        return tuple(patched(each, patch[at]) if at in patch else each for at, each in enumerate(value))
    if not isinstance(value, Struct):
        return value | patch
    stated = ((each, patch[each.encode_name]) for each in fields(value) if each.encode_name in patch)
    return replace(
        value,
        **{each.name: each.default if new is None else patched(getattr(value, each.name), new) for each, new in stated},
    )


def _compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))
