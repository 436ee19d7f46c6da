"""Arguments of plugins and actions: how a class declares them, and how they are read from a configuration."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any, ClassVar, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from lahar.configurable.document import Findings
from lahar.objects import convert
from lahar.objects.codec import describe_problem
from lahar.objects.literals import GO_BOOLEANS


class Key(NamedTuple):
    """An argument's name in the configuration, where that is no Python name: `Annotated[int, Key("binpack.cpu")]`.

    A name that ends in a dot gathers all the keys that begin with it into a dict.
    """

    name: str


class Argument(NamedTuple):
    """One argument that a class declares."""

    attribute: str
    key: str
    type: Any
    default: object


class Configurable:
    """Something that a configuration can name and give arguments to.

    Every annotated attribute with a default and no leading underscore is an argument.
    """

    name: ClassVar[str]
    inert_arguments: ClassVar[Mapping[str, str]] = {}
    """Lists the arguments that Volcano reads and that do nothing here, each with a few words on why."""

    def __init__(self, **arguments: object) -> None:
        if unknown := arguments.keys() - {argument.attribute for argument in arguments_of(type(self))}:
            raise TypeError(f"{type(self).__name__} has no argument {min(unknown)}")
        vars(self).update(arguments)

    def argument_warnings(self) -> Iterable[str]:
        """Says what has no effect in the arguments taken together."""
        return ()


def arguments_of(kind: type) -> tuple[Argument, ...]:
    found = []
    for attribute, hint in get_type_hints(kind, include_extras=True).items():
        if attribute.startswith("_") or get_origin(hint) is ClassVar or not hasattr(kind, attribute):
            continue
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        key = next((note.name for note in notes if isinstance(note, Key)), attribute)
        found.append(Argument(attribute, key, hint, getattr(kind, attribute)))
    return tuple(found)


def read_arguments(
    kind: type[Configurable], given: Mapping[str, object], where: str, findings: Findings
) -> dict[str, object]:
    """Converts the given arguments to the declared types, and returns them by attribute name.

    As in Volcano, a value that will not do leaves the default. Unlike there, it gets a warning.
    """
    declared = {argument.key: argument for argument in arguments_of(kind)}
    values: dict[str, Any] = {}
    for key, value in given.items():
        place = f"{where}.{key}" if where else key
        argument = declared.get(key) or next(
            (a for a in declared.values() if _gathers(a) and key.startswith(a.key)), None
        )
        if key in kind.inert_arguments:
            findings.warn(place, f"has no effect: {kind.inert_arguments[key]}")
        elif argument is None:
            findings.unknown(where, "argument", key, [*declared, *kind.inert_arguments], slip_is_hazard=False)
        elif value is not None:
            _warn_of_unknown_keys(value, argument.type, place, findings)
            try:
                if _gathers(argument):
                    gathered = _convert({key.removeprefix(argument.key): value}, argument.type)
                    values[argument.attribute] = values.get(argument.attribute, {}) | gathered
                else:
                    values[argument.attribute] = _convert(value, argument.type)
            except msgspec.ValidationError as error:
                findings.warn(place, f"{value!r:.60} cannot be used: {describe_problem(error)}")
    for problem in kind(**values).argument_warnings():
        findings.warn(where, problem)
    return values


def _gathers(argument: Argument) -> bool:
    return argument.key.endswith(".")


def _warn_of_unknown_keys(value: object, hint: Any, where: str, findings: Findings) -> None:
    """Looks inside an argument that is a struct, or a map of structs."""
    if not isinstance(value, dict):
        return
    kind = _plain(hint)
    if get_origin(kind) is dict:
        for key, item in value.items():
            _warn_of_unknown_keys(item, get_args(kind)[1], f"{where}.{key}", findings)
    elif (
        isinstance(kind, type) and issubclass(kind, msgspec.Struct) and not kind.__struct_config__.forbid_unknown_fields
    ):
        for key in value:
            if key not in kind.__struct_encode_fields__:
                findings.unknown(where, "key", str(key), kind.__struct_encode_fields__, slip_is_hazard=False)


def _plain(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _convert(value: object, hint: Any) -> Any:
    plain = _plain(hint)
    if isinstance(plain, type) and issubclass(plain, StrEnum) and value not in list(plain):
        raise msgspec.ValidationError(f"one of {', '.join(plain)} is needed")
    if isinstance(value, str):
        if plain is bool:
            value = GO_BOOLEANS.get(value, value)
        elif plain == list[str]:
            value = [item.strip() for item in value.split(",") if item.strip()]
    return convert(value, hint, strict=False)
