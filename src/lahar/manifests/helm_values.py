"""The scheduler's configuration in the values of Volcano's Helm chart, or of Lahar's."""

from lahar.manifests.documents import Document
from lahar.manifests.errors import InputError

_VOLCANO_S_KEY = "custom.scheduler_config_override"
_LAHAR_S_KEY = "configuration"
_TELLING_KEYS = frozenset(("basic", "custom", _LAHAR_S_KEY, "existingConfigMap", "schedulerNames", "dryRun"))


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
