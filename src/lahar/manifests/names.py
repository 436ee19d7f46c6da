"""Stand-ins for what a cluster would pick at random, and objects' names in messages."""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection

import msgspec

from lahar.objects import Object, Unreadable


class NameGenerator:
    """Answers `generateName`, whatever the order of the input. Each copy of a manifest is an object of its own."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def name(self, prefix: str, content: object) -> str:
        name = prefix + suffix_for(content)
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}-{self._uses[name]}"


def suffix_for(content: object) -> str:
    """Five characters that depend on the content alone."""
    digest = hashlib.sha256(msgspec.json.encode(content, order="sorted")).digest()
    return base64.b32encode(digest)[:5].decode().lower()


def uid_of(owner: Object) -> str:
    """Without a real one, something that reads well in the name of a group."""
    return owner.metadata.uid or f"{owner.api.kind.lower()}-{owner.metadata.name}"


def title(named: Object | Unreadable) -> str:
    kind = named.kind if isinstance(named, Unreadable) else named
    return f"{kind.api.kind} {named.metadata.key}"


def some_of(titles: Collection[str]) -> str:
    """A list that stays short."""
    first, *others = sorted(titles)
    if len(others) > 1:
        return f"{first} and {len(others):,} more"
    return " and ".join([first, *others])
