"""Flags that belong together are the fields of a NamedTuple, which a command takes as one parameter."""

from collections.abc import Callable, Iterator
from functools import wraps
from inspect import Parameter, Signature, isclass, signature
from typing import Any, get_type_hints


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: with a parameter for each field."""
    parameters = signature(command).parameters.values()
    groups = {each.name: each.annotation for each in parameters if _is_group(each.annotation)}

    @wraps(command)
    def gathering(**given: Any) -> None:
        gathered = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **gathered)

    spread = [flag for each in parameters for flag in (_fields(each.annotation) if each.name in groups else [each])]
    vars(gathering)["__signature__"] = Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in spread])
    return gathering


def _is_group(annotation: object) -> bool:
    return isclass(annotation) and issubclass(annotation, tuple)


def _fields(group: Any) -> Iterator[Parameter]:
    for name, annotation in get_type_hints(group, include_extras=True).items():
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=group._field_defaults[name], annotation=annotation)
