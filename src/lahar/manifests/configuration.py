"""Finds the scheduler's configuration in the input: as a bare document, in a ConfigMap, or in Helm values.

This module only finds and parses it. `scheduler/config/` checks what it says.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from lahar.manifests.documents import Document, Header, documents_in, header_of, keys_set_twice, unlisted
from lahar.manifests.feedback import MOST_WARNINGS, InputError, Warn, blaming
from lahar.manifests.sources import CONFIGURATION, File, files_of
from lahar.manifests.yaml_loader import load_yaml
from lahar.objects import Api, Object

USUAL_KEY = "volcano-scheduler.conf"
_VOLCANO_CONFIG_MAP_KEYS = re.compile(r"volcano-scheduler.*\.conf")
"""Volcano's chart names the key after the file that it installs, whatever the release is called."""
_VOLCANO_CONFIG_MAP = "volcano-scheduler-configmap"
_LOOKS_LIKE_CONFIGURATION = re.compile(r"""^actions: *["'a-z]|^tiers:[\s#{\[-]*plugins:""", re.MULTILINE)

_VOLCANO_HELM_KEY = "custom.scheduler_config_override"
_LAHAR_HELM_KEY = "configuration"
_HELM_KEYS = frozenset(("basic", "custom", _LAHAR_HELM_KEY, "existingConfigMap", "schedulerNames", "dryRun"))


class ConfigMap(Object, frozen=True):
    """A ConfigMap of the live cluster, which may hold the scheduler's configuration."""

    api = Api("v1", "ConfigMap", "configmaps", namespaced=True)

    data: dict[str, str] = {}


class Configurations:
    """The scheduler configurations that were seen in the input.

    They are not parsed or compared until `only` is called. A broken or second one therefore does no harm if the user
    names another with `--config`.
    """

    def __init__(self) -> None:
        self._bare: list[Document] = []
        self._usual: list[Document] = []
        """Those found under the usual key of a ConfigMap, or in Helm values."""
        self._under_other_volcano_keys: list[Document] = []
        self.lookalikes: list[Document] = []
        """Those found in other ConfigMaps. They may belong to another scheduler that uses the same format."""

    def add_bare(self, document: Document) -> None:
        self._bare.append(document)

    def add_helm_values(self, document: Document) -> None:
        self._usual.append(configuration_in_values(document))

    def add_config_map(self, document: Document) -> None:
        match document.parsed().content:
            case {"metadata": {"name": name}, "data": dict(data)}:
                for key, text in data.items():
                    if isinstance(text, str) and (key == USUAL_KEY or _LOOKS_LIKE_CONFIGURATION.search(text)):
                        self._list_for(name, key).append(Document(f"{document.origin}: ConfigMap {name}, {key}", text))

    def add_live(self, config_map: ConfigMap, key: str) -> None:
        self._usual.append(Document(f"the cluster's ConfigMap {config_map.metadata.key}", config_map.data[key]))

    def _list_for(self, name: object, key: str) -> list[Document]:
        if key == USUAL_KEY:
            return self._usual
        belongs_to_volcano = name == _VOLCANO_CONFIG_MAP or _VOLCANO_CONFIG_MAP_KEYS.fullmatch(key)
        return self._under_other_volcano_keys if belongs_to_volcano else self.lookalikes

    def only(self, *, or_lookalike: bool = False) -> Document | None:
        """Returns the one configuration, or None. Raises InputError if there are two that differ.

        `or_lookalike` accepts a lookalike as a last resort. It is for a file that the user named as the configuration.
        """
        found = [*self._bare, *map(_parse_embedded, self._usual)] or [
            *map(_parse_embedded, self._under_other_volcano_keys)
        ]
        if or_lookalike and not found:
            found = [*map(_parse_embedded, self.lookalikes)]
        for other in found[1:]:
            if other.content != found[0].content:
                raise InputError(f"{found[0].origin} and {other.origin} are different scheduler configurations")
        return found[0] if found else None


def is_config_map(header: Header[Any]) -> bool:
    return header.kind == "ConfigMap" and header.api_version in ("v1", None)


def is_bare_configuration(content: object, *, was_named: bool) -> bool:
    """Returns whether a document without a kind is a scheduler configuration.

    Other programs' settings have `actions` or `tiers` too. The key alone is enough only in a file that the user named.
    In one that was found in a folder, its value must have the right form as well.
    """
    match content:
        case {"actions": str()} | {"tiers": [{"plugins": _}, *_]}:
            return True
        case {"actions": _} | {"tiers": _}:
            return was_named
    return False


def read_document(source: str) -> object:
    """Returns the content of a file that must hold one document, such as the agent's configuration.

    It returns None for an empty file. A key that is set twice is an error here, not a warning.
    """
    file = _one_file(source)
    with blaming(file.name):
        documents = documents_in(file.name, file.read(CONFIGURATION), warn=_refuse)
        filled = [_checked(each, _refuse).parsed() for each in documents if each.content is not None]
    if len(filled) > 1:
        raise InputError(f"{filled[1].origin}: is a second document, and the configuration is one")
    return filled[0].content if filled else None


def read_configuration(source: str) -> Document:
    """Returns the scheduler configuration in a file, a pipe or `-`. Its content is None if the file is empty."""
    file = _one_file(source)
    warnings: list[str] = []
    with blaming(file.name):
        documents = enumerate(documents_in(file.name, file.read(CONFIGURATION), warn=warnings.append))
        filled = ((position, document) for position, document in documents if document.content is not None)
        position, first = next(filled, (0, Document(file.name, None)))
        if header_of(first).kind:
            return _from_manifests(file.name, chain([first], (document for _, document in filled)))
        if position > 0:
            raise InputError(f"{first.origin}: Volcano reads only the first YAML document, and that one is empty")
        content = _checked(first, warnings.append).parsed().content
        if are_helm_values(content):
            embedded = _parse_embedded(configuration_in_values(Document(file.name, content)))
            return embedded._replace(warnings=[*warnings, *embedded.warnings])
        return Document(file.name, content, warnings)


def _checked(document: Document, warn: Warn) -> Document:
    for warning in islice(keys_set_twice(document.content), MOST_WARNINGS):
        warn(f"{document.origin}: {warning}")
    return document


def _refuse(warning: str) -> None:
    raise InputError(warning)


def _one_file(source: str) -> File:
    file = files_of(source)[0]
    if file.in_folder:
        raise InputError(f"{source}: is a folder, and the configuration is one file")
    return file


def _from_manifests(name: str, documents: Iterator[Document]) -> Document:
    configurations = Configurations()
    for header, document in chain.from_iterable(map(unlisted, documents)):
        if is_config_map(header):
            configurations.add_config_map(document)
    if found := configurations.only(or_lookalike=True):
        return found
    raise InputError(f"{name}: holds Kubernetes objects, but no ConfigMap with a scheduler configuration")


def _parse_embedded(embedded: Document) -> Document:
    """Parses a configuration that is held as text inside a ConfigMap or Helm values."""
    warnings: list[str] = []
    _, content = next(load_yaml(embedded.origin, str(embedded.content), warn=warnings.append), (0, None))
    return Document(embedded.origin, content, warnings)


def are_helm_values(content: object) -> bool:
    """Returns whether the content is the values of Volcano's Helm chart or of Lahar's.

    A document with `actions` or `tiers` is a configuration, even if it has one of the charts' keys by mistake.
    """
    keys = content.keys() if isinstance(content, dict) else set[str]()
    return not _HELM_KEYS.isdisjoint(keys) and keys.isdisjoint(("actions", "tiers"))


def configuration_in_values(values: Document) -> Document:
    """Returns the configuration in Helm values, as text that is not yet parsed.

    Raises InputError if the values hold none, because the chart would then install one that we cannot see.
    """
    match values.content:
        case {"existingConfigMap": {"name": name}} if name:
            problem = f"take the configuration from the ConfigMap {name!r:.60}: give that instead"
        case {"custom": {"scheduler_config_override": text}} if text:
            return _as_text(values, _VOLCANO_HELM_KEY, text)
        case {"configuration": text} if text:
            return _as_text(values, _LAHAR_HELM_KEY, text)
        case _:
            problem = (
                f"set neither `{_VOLCANO_HELM_KEY}` nor `{_LAHAR_HELM_KEY}`,"
                " so the chart installs its own configuration: give the ConfigMap that `helm template` makes"
            )
    raise InputError(f"{values.origin}: these are Helm values that {problem}")


def _as_text(values: Document, key: str, text: object) -> Document:
    if not isinstance(text, str):
        raise InputError(f"{values.origin}: {key}: the chart needs text here, so put `|` after the colon")
    return Document(f"{values.origin}: {key}", text)
