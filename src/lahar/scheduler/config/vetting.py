"""Finds the mistakes in the class of a plugin or an action that can be seen before any cycle."""

from collections.abc import Iterable, Iterator, Mapping
from inspect import get_annotations, isfunction, signature

from lahar.configurable.arguments import Configurable, arguments_of
from lahar.configurable.spelling import is_slip, nearest
from lahar.framework.action import Action
from lahar.framework.hooks import HOOKS
from lahar.framework.plugin import Plugin
from lahar.framework.wrapper import Wrapper

_SHADOWED = {"filter_node": ("filter", "filters"), "score_node": ("score", "scorers")}
"""Each of these hooks is never asked if the class also has one of the others."""


def needs_vetting(kind: type) -> bool:
    """Says whether the class is a user's action, or a plugin that does not declare `skips_checks`."""
    return issubclass(kind, Action) or (issubclass(kind, Plugin) and not kind.skips_checks)


def hooks_of(kind: type) -> list[str]:
    """Lists the hooks that the class overrides."""
    base, hooks = _base_of(kind)
    return [hook for hook in hooks if getattr(kind, hook) is not getattr(base, hook)]


def faults_of(kind: type, configured: Iterable[str] = ()) -> Iterator[str]:
    """Describes each mistake in the class. `configured` names the arguments that a configuration gives it."""
    (base, hooks), own = _base_of(kind), hooks_of(kind)
    for name in dir(kind):
        is_helper = isfunction(getattr(kind, name)) and not (name.startswith("_") or hasattr(base, name))
        if is_helper and is_slip(name, meant := nearest(name, hooks)) and meant not in own:
            yield f"`{name}` is no hook; did you mean `{meant}`? If not, begin its name with an underscore"
    for hook in own:
        given = list(signature(getattr(base, hook)).parameters)
        try:
            signature(getattr(kind, hook)).bind(*given)
        except TypeError:
            yield f"`{hook}` must take ({', '.join(given)})"
        if winner := next((each for each in _SHADOWED.get(hook, ()) if each in own), None):
            yield f"`{hook}` would not be asked, as it has `{winner}` too"
    if issubclass(kind, Action) and not own:
        yield "an action needs the method `act`"
    try:
        arguments = arguments_of(kind)
    except Exception as error:
        yield f"the types of its arguments cannot be read: {type(error).__name__}: {error}"
        return
    declared = {name for each in kind.__mro__ for name in (*vars(each), *get_annotations(each))}.difference(dir(base))
    for name in sorted(declared.intersection(configured) - {each.attribute for each in arguments}):
        yield f"`{name}` is an argument only with a type and a default, as in `{name}: int = 1`"


def try_out(kind: type[Configurable], arguments: Mapping[str, object]) -> None:
    """Makes an instance as a scheduler would, and raises what that raises."""
    made = kind(**arguments)
    if isinstance(made, Plugin):
        Wrapper(made, now=lambda: 0, on_failure=None)


def _base_of(kind: type) -> tuple[type, tuple[str, ...]]:
    return (Plugin, tuple(HOOKS)) if issubclass(kind, Plugin) else (Action, ("act",))
