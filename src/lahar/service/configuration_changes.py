"""Says what differs between two versions of the configuration file, for the log."""

from collections.abc import Iterator

from lahar.scheduler.config.loader import DEFAULT
from lahar.service.redaction import without_secrets

_ABSENT = object()


def changes_between(old: object, new: object) -> list[str]:
    """Words each setting that differs. Values are left out where a snapshot leaves them out, as they may be secret."""
    before, after = (dict(_settings(each or DEFAULT)) for each in (old, new))
    shown = [dict(_settings(without_secrets(each or DEFAULT))) for each in (old, new)]
    changes = []
    for name in after | before:
        was, now = before.get(name, _ABSENT), after.get(name, _ABSENT)
        if was == now:
            continue
        # The order of the plugins has only their names, also of those that a snapshot leaves out.
        if name == "plugins" or all(
            each is _ABSENT or name in safe for each, safe in zip((was, now), shown, strict=True)
        ):
            changes.append(f"{name}: {_worded(was)} -> {_worded(now)}")
        else:
            changes.append(f"{name}: {'set' if was is _ABSENT else 'removed' if now is _ABSENT else 'changed'}")
    return changes


def _settings(document: object) -> Iterator[tuple[str, object]]:
    """Yields each value under a path that names its action or plugin, so that a new one shifts no other's path."""
    assert isinstance(document, dict)
    tiers = [(tier or {}).get("plugins") or () for tier in document.get("tiers") or ()]
    named = [[each for each in entries if isinstance(each, dict) and each.get("name")] for entries in tiers]
    yield "plugins", " | ".join(", ".join(str(each["name"]) for each in entries) for entries in named)
    for entry in (*(each for entries in named for each in entries), *(document.get("configurations") or ())):
        if isinstance(entry, dict):
            yield from _leaves(str(entry.get("name")), {key: each for key, each in entry.items() if key != "name"})
    for key, value in document.items():
        if key not in ("tiers", "configurations"):
            yield from _leaves(str(key), value)


def _leaves(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(path if key == "arguments" else f"{path}.{key}", inner)
    elif value is not None:
        yield path, value


def _worded(value: object) -> str:
    return "(default)" if value is _ABSENT else f"{value!s:.300}"
