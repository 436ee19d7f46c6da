"""Repeatable names and UIDs in place of those that a cluster picks at random, and the titles of objects in messages."""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection

import msgspec

from lahar.objects import Object, Unreadable


class NameGenerator:
    """Makes names for `generateName` that do not depend on the order of the input.

    Two copies of one manifest get different names, because each is an object of its own.
    """

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def name(self, prefix: str, content: object) -> str:
        name = prefix + suffix_for(content)
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}-{self._uses[name]}"


def suffix_for(content: object) -> str:
    """Returns five characters that depend only on the content."""
    digest = hashlib.sha256(msgspec.json.encode(content, order="sorted")).digest()
    return base64.b32encode(digest)[:5].decode().lower()


def uid_of(owner: Object) -> str:
    """Returns the object's UID or, if it has none, a stand-in that reads well in the name of a group."""
    return owner.metadata.uid or f"{owner.api.kind.lower()}-{owner.metadata.name}"


def title(named: Object | Unreadable) -> str:
    """Returns the kind and key by which messages name an object, such as `Pod default/web-0`."""
    kind = named.kind if isinstance(named, Unreadable) else named
    return f"{kind.api.kind} {named.metadata.key}"


def some_of(titles: Collection[str]) -> str:
    """Names up to two titles, or else the first and the number of the others."""
    first, *others = sorted(titles)
    if len(others) > 1:
        return f"{first} and {len(others):,} more"
    return " and ".join([first, *others])
