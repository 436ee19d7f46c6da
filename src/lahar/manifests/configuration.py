"""Finds the scheduler's configuration: bare, in its ConfigMap or in Helm values. What it says is not judged here."""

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
_VOLCANO_S_KEYS = re.compile(r"volcano-scheduler.*\.conf")
"""Volcano's chart names the key after the file that it installs, whatever the release is called."""
_VOLCANO_S_CONFIG_MAP = "volcano-scheduler-configmap"
_TELLTALE = re.compile(r"""^actions: *["'a-z]|^tiers:[\s#{\[-]*plugins:""", re.MULTILINE)

_VOLCANO_S_KEY = "custom.scheduler_config_override"
_LAHAR_S_KEY = "configuration"
_TELLING_KEYS = frozenset(("basic", "custom", _LAHAR_S_KEY, "existingConfigMap", "schedulerNames", "dryRun"))


class ConfigMap(Object, frozen=True):
    api = Api("v1", "ConfigMap", "configmaps", namespaced=True)

    data: dict[str, str] = {}


class Configurations:
    """Those seen in the input. A broken or second one matters only if the input is asked for its configuration."""

    def __init__(self) -> None:
        self._bare: list[Document] = []
        self._usual: list[Document] = []
        """Under the usual key of a ConfigMap, or in Helm values."""
        self._under_volcano_s_other_keys: list[Document] = []
        self.lookalikes: list[Document] = []
        """In ConfigMaps that may be another scheduler's, whose configuration has the same form."""

    def add_bare(self, document: Document) -> None:
        self._bare.append(document)

    def add_helm_values(self, document: Document) -> None:
        self._usual.append(configuration_in_values(document))

    def add_config_map(self, document: Document) -> None:
        match document.parsed().content:
            case {"metadata": {"name": name}, "data": dict(data)}:
                for key, text in data.items():
                    if isinstance(text, str) and (key == USUAL_KEY or _TELLTALE.search(text)):
                        self._list_for(name, key).append(Document(f"{document.origin}: ConfigMap {name}, {key}", text))

    def add_live(self, config_map: ConfigMap) -> None:
        self._usual.append(Document(f"the cluster's ConfigMap {config_map.metadata.key}", config_map.data[USUAL_KEY]))

    def _list_for(self, name: object, key: str) -> list[Document]:
        if key == USUAL_KEY:
            return self._usual
        is_volcano_s = name == _VOLCANO_S_CONFIG_MAP or _VOLCANO_S_KEYS.fullmatch(key)
        return self._under_volcano_s_other_keys if is_volcano_s else self.lookalikes

    def only(self, *, or_lookalike: bool = False) -> Document | None:
        """A lookalike will do only in a file that the user has named as the configuration."""
        found = [*self._bare, *map(_unwrap, self._usual)] or [*map(_unwrap, self._under_volcano_s_other_keys)]
        if or_lookalike and not found:
            found = [*map(_unwrap, self.lookalikes)]
        for other in found[1:]:
            if other.content != found[0].content:
                raise InputError(f"{found[0].origin} and {other.origin} are different scheduler configurations")
        return found[0] if found else None


def is_config_map(header: Header[Any]) -> bool:
    return header.kind == "ConfigMap" and header.api_version in ("v1", None)


def is_bare_configuration(content: object, *, was_named: bool) -> bool:
    """Other programs' settings have `actions` or `tiers` too, so a file that was only found in a folder needs more."""
    match content:
        case {"actions": str()} | {"tiers": [{"plugins": _}, *_]}:
            return True
        case {"actions": _} | {"tiers": _}:
            return was_named
    return False


def read_document(source: str) -> object:
    """The content of a configuration of Lahar's own, which is one document. None if the file is empty."""
    file = _one_file(source)
    with blaming(file.name):
        documents = documents_in(file.name, file.read(CONFIGURATION), warn=_refuse)
        filled = [_checked(each, _refuse).parsed() for each in documents if each.content is not None]
    if len(filled) > 1:
        raise InputError(f"{filled[1].origin}: is a second document, and the configuration is one")
    return filled[0].content if filled else None


def read_configuration(source: str) -> Document:
    """The configuration in a file, a pipe or `-`. Its content is None if the file is empty."""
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
            embedded = _unwrap(configuration_in_values(Document(file.name, content)))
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


def _unwrap(embedded: Document) -> Document:
    warnings: list[str] = []
    _, content = next(load_yaml(embedded.origin, str(embedded.content), warn=warnings.append), (0, None))
    return Document(embedded.origin, content, warnings)


def are_helm_values(content: object) -> bool:
    """A configuration that has one of their keys by mistake is still a configuration."""
    keys = content.keys() if isinstance(content, dict) else set[str]()
    return not _TELLING_KEYS.isdisjoint(keys) and keys.isdisjoint(("actions", "tiers"))


def configuration_in_values(values: Document) -> Document:
    """Its content is text that is yet to be parsed. Raises InputError if the chart would install another one."""
    match values.content:
        case {"existingConfigMap": {"name": name}} if name:
            problem = f"take the configuration from the ConfigMap {name!r:.60}: give that instead"
        case {"custom": {"scheduler_config_override": text}} if text:
            return _as_text(values, _VOLCANO_S_KEY, text)
        case {"configuration": text} if text:
            return _as_text(values, _LAHAR_S_KEY, text)
        case _:
            problem = (
                f"set neither `{_VOLCANO_S_KEY}` nor `{_LAHAR_S_KEY}`, so the chart installs its own configuration:"
                " give the ConfigMap that `helm template` makes"
            )
    raise InputError(f"{values.origin}: these are Helm values that {problem}")


def _as_text(values: Document, key: str, text: object) -> Document:
    if not isinstance(text, str):
        raise InputError(f"{values.origin}: {key}: the chart needs text here, so put `|` after the colon")
    return Document(f"{values.origin}: {key}", text)
