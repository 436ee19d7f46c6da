"""Arguments of plugins and actions: annotated class attributes, filled in from the configuration."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, get_args, get_origin, get_type_hints


class Key(NamedTuple):
    """An argument's name in the configuration, where that is no Python name: `Annotated[int, Key("binpack.cpu")]`.

    A name that ends in a dot gathers all the keys that begin with it into a dict.
    """

    name: str


class Argument(NamedTuple):
    attribute: str
    key: str
    type: Any
    default: object


class Configurable:
    """Every annotated attribute with a default and no leading underscore is an argument."""

    name: ClassVar[str]
    inert_arguments: ClassVar[Mapping[str, str]] = {}
    """Arguments that Volcano reads and that do nothing here, each with a few words on why."""

    def __init__(self, **arguments: object) -> None:
        if unknown := arguments.keys() - {argument.attribute for argument in arguments_of(type(self))}:
            raise TypeError(f"{type(self).__name__} has no argument {min(unknown)}")
        vars(self).update(arguments)

    def argument_warnings(self) -> Iterable[str]:
        """What has no effect in the arguments taken together."""
        return ()


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("lahar.")


def arguments_of(kind: type) -> tuple[Argument, ...]:
    found = []
    for attribute, hint in get_type_hints(kind, include_extras=True).items():
        if attribute.startswith("_") or get_origin(hint) is ClassVar or not hasattr(kind, attribute):
            continue
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        key = next((note.name for note in notes if isinstance(note, Key)), attribute)
        found.append(Argument(attribute, key, hint, getattr(kind, attribute)))
    return tuple(found)
