"""Runs an expression on the CEL library, in the environment that Kubernetes gives to device selectors."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from cel_expr_python import cel

from lahar.objects.cel import SelectorError, functions
from lahar.objects.cel.analysis import DEVICE, Analysis
from lahar.objects.cel.syntax import read_tree, redirect, stand_in
from lahar.objects.devices import Attribute, Device

_EXTENSIONS = """
extensions:
- {name: bindings}
- {name: lists}
- {name: optional}
- {name: sets}
- {name: strings, version: 2}
- {name: two-var-comprehensions}
"""
_LONGEST_MESSAGE = 160
_REWORDINGS = {
    r"\A(?:[A-Z_]+: )+|\s*\[[A-Z_]+\]\Z|\b\w+Error: ": "",
    r"<input>:(\d+):(\d+): Syntax error": r"syntax error at line \1, column \2",
    r"Expression recursion limit exceeded.*": "it is nested too deeply",
    r"Key not found in map ?: ": "no such key: ",
    r"No matching overloads found ?:? ?": "wrong types for ",
    r"(?<=wrong types for )_([<>]=?)_\(.*map.*": r"\1: compare quantities and versions with compareTo()",
}


class Program:
    """One expression, ready to run.

    The library's type checker is not used: the API server has run one, and its time is not bounded.
    """

    def __init__(self, expression: str) -> None:
        try:
            serialized = bytearray(_environment().compile(expression, disable_check=True).serialize())
            analysis = Analysis(read_tree(serialized))
            for call in analysis.calls:
                redirect(call)
            for mention in analysis.domain_listings:
                redirect(mention)
            self._expression = _environment().deserialize(bytes(serialized))
        except RecursionError:
            raise SelectorError("it is nested too deeply") from None
        except (RuntimeError, ValueError) as error:
            raise _reworded(error) from None
        self.names = None if analysis.names is None else frozenset(analysis.names)
        self.steps = analysis.steps
        self._empty_domains: dict[str, dict[str, object]] = {domain: {} for domain in analysis.domains}

    def run(self, driver: str, device: Device) -> bool:
        try:
            result = self._expression.eval(data=self._variables(driver, device))
            kind = result.type()
        except (RuntimeError, ValueError) as error:
            raise _reworded(error) from None
        if kind == cel.Type.BOOL:
            return bool(result.value())
        if kind == cel.Type.ERROR:
            raise _reworded(result.value())
        raise SelectorError(f"it must give true or false, and gives a value of type {kind.name().lower()}")

    def _variables(self, driver: str, device: Device) -> dict[str, object]:
        """Returns the device in two forms.

        In Kubernetes, a domain that the device lacks can be looked up, and is empty, but it is not listed. The library
        takes only plain maps. So `device` has an empty map for the driver's domain and for each that the expression
        names. Those mentions of it that list the domains were redirected to a stand-in, which has only the real ones.
        """
        attributes = self._by_domain(driver, device.attributes)
        capacity = self._by_domain(driver, device.capacity)
        real = {
            "driver": driver,
            "allowMultipleAllocations": device.allow_multiple_allocations,
            "attributes": attributes,
            "capacity": capacity,
        }
        empty = {**self._empty_domains, driver: {}}
        padded = real | {"attributes": empty | attributes, "capacity": empty | capacity}
        return {DEVICE: padded, stand_in(DEVICE): real}

    def _by_domain(self, driver: str, values: Mapping[str, Any]) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {}
        for key, value in values.items():
            domain, _, name = key.rpartition("/")
            if self.names is None or name in self.names:
                plain = _attribute(value) if isinstance(value, Attribute) else functions.wrap_thousandths(value.value)
                domains.setdefault(domain or driver, {})[name] = plain
        return domains


def _attribute(attribute: Attribute) -> object:
    if attribute.version is not None:
        return functions.version(attribute.version)
    for value in (attribute.string, attribute.boolean):
        if value is not None:
            return value
    if attribute.integer is None or not -(2**63) <= attribute.integer < 2**63:
        raise SelectorError("an attribute of the device has no valid value")
    return attribute.integer


@cache
def _environment() -> cel.Env:
    """Declares our functions under stand-ins for their names, since the library lets none of its own be replaced."""
    overloads = defaultdict(list)
    for signature, function in functions.OVERLOADS.items():
        name, types, is_method = functions.read_signature(signature)
        parameters = [getattr(cel.Type, each.upper()) for each in types]
        overloads[stand_in(name)].append(cel.Overload(signature, cel.Type.DYN, parameters, is_method, function))
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
        variables={DEVICE: cel.Type.DYN, stand_in(DEVICE): cel.Type.DYN},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def _reworded(error: object) -> SelectorError:
    """Returns the first line of the library's message, in plainer words."""
    message = str(error).partition("\n")[0][: 2 * _LONGEST_MESSAGE]
    for name in functions.NAMES:
        message = re.sub(rf"{stand_in(name)}\b", name, message)
    for old, new in _REWORDINGS.items():
        message = re.sub(old, new, message)
    return SelectorError("".join(filter(str.isprintable, message))[:_LONGEST_MESSAGE])
