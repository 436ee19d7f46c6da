"""Finds out, without running an expression, what it reads of a device and how many steps it can take."""

from collections.abc import Mapping
from dataclasses import dataclass

from lahar import limits
from lahar.objects.cel import SelectorError, costs, functions
from lahar.objects.cel.costs import SCALAR, Size
from lahar.objects.cel.syntax import Call, Collection, Field, Literal, Loop, Node, Variable

DEVICE = "device"

# The API server allows a device 32 attributes and capacities, and 64 characters in a domain or a value.
_TEXT = Size(64)
_ATTRIBUTE = Size(64, 1, _TEXT)
_DOMAINS = Size(0, 32, Size(64, 32, _ATTRIBUTE))
_FIELDS = {"driver": _TEXT, "allowMultipleAllocations": SCALAR, "attributes": _DOMAINS, "capacity": _DOMAINS}
_TYPES = frozenset(
    {"bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"}
)
_LOOKUPS = frozenset({"_[_]", "_[?_]", "_?._"})


@dataclass
class _Value:
    """What is known of a value before the expression runs."""

    size: Size
    literal: str | None = None
    source: Variable | None = None
    """If the value is the device or one of the maps in it, this is the mention of `device` that it comes from."""
    depth: int = 0
    """This is 0 for the device, 1 for its map of domains, and 2 for one domain's map of names."""
    is_driver: bool = False


_Scope = Mapping[str, _Value]


class Analysis:
    """One walk over an expression. Raises `SelectorError` if it names something unknown, or can cost too much."""

    def __init__(self, tree: Node) -> None:
        self.names: set[str] | None = set()
        """The attributes and capacities that it reads, or None if it may read any."""
        self.domains: set[str] = set()
        """The strings by which it may look up a domain."""
        self.domain_listings: list[Variable] = []
        """The mentions of `device` through which it can tell which domains there are, as by `in` or `size`."""
        self.calls: list[Call] = []
        """Its calls of the functions that are written in Python."""
        self.steps = 0
        self._repeats = 1
        self._literals: set[str] = set()
        self._computes_domain = False
        self._use(tree, {})
        if self._computes_domain:
            self.domains |= self._literals

    def _spend(self, steps: int) -> None:
        self.steps += steps * self._repeats
        if self.steps > limits.SELECTOR_STEPS:
            raise SelectorError(f"it could take more than {limits.SELECTOR_STEPS:,} steps for one device")

    def _use(self, node: Node, scope: _Scope) -> _Value:
        return self._whole(self._visit(node, scope))

    def _whole(self, value: _Value) -> _Value:
        """Notes that the value is used in another way than to look up one known key."""
        if value.source is None:
            return value
        self.names = None
        if value.depth < 2:
            self.domain_listings.append(value.source)
        return _Value(value.size)

    def _visit(self, node: Node, scope: _Scope) -> _Value:
        self._spend(1)
        match node:
            case Literal(text, length):
                self._literals.add(text or "")
                return _Value(Size(length), text)
            case Variable():
                return self._variable(node, scope)
            case Field(operand, name, is_test):
                value = self._look_up(self._visit(operand, scope), name)
                return _Value(SCALAR) if is_test else value
            case Collection(items):
                return _Value(Size(0, len(items), costs.largest([self._use(item, scope).size for item in items])))
            case Call():
                return self._call(node, scope)
            case Loop():
                return self._loop(node, scope)

    def _variable(self, node: Variable, scope: _Scope) -> _Value:
        if node.name in scope:
            return scope[node.name]
        if node.name == DEVICE:
            return _Value(Size(0, len(_FIELDS), _DOMAINS | _TEXT), source=node)
        if node.name in _TYPES:
            return _Value(SCALAR)
        raise SelectorError(f"there is no variable {node.name}")

    def _look_up(self, value: _Value, key: str | None) -> _Value:
        """Returns what the value has under a key. A key of None is one that is computed."""
        if value.source is None or (key is None and value.depth != 1):
            return _Value(self._whole(value).size.inner)
        if key is None:  # A computed domain is not sure to get its empty map, so any attribute in it can matter.
            self._computes_domain, self.names = True, None
        elif value.depth == 0:
            if key not in _FIELDS:
                raise SelectorError(f"a device has no field {key}, only {', '.join(_FIELDS)}")
            if _FIELDS[key] is not _DOMAINS:
                return _Value(_FIELDS[key], is_driver=key == "driver")
            return _Value(_DOMAINS, None, value.source, 1)
        elif value.depth == 1:
            self.domains.add(key)
        else:
            if self.names is not None:
                self.names.add(key)
            return _Value(_ATTRIBUTE)
        return _Value(value.size.inner, None, value.source, 2)

    def _call(self, call: Call, scope: _Scope) -> _Value:
        name, nodes = call.name, call.arguments
        if nodes and isinstance(nodes[0], Variable) and costs.is_function(f"{nodes[0].name}.{name}"):
            name, nodes = f"{nodes[0].name}.{name}", nodes[1:]
        values = [self._visit(node, scope) for node in nodes]
        if name in _LOOKUPS:
            self._spend(values[1].size.steps)
            if values[0].depth == 1 and values[1].is_driver:
                return _Value(_DOMAINS.inner, None, values[0].source, 2)
            return self._look_up(values[0], self._whole(values[1]).literal)
        if name == "@in" and values[1].depth == 2:
            self._spend(values[0].size.steps)
            self._look_up(values[1], self._whole(values[0]).literal)
            return _Value(SCALAR)
        if name in ("@in", "size") and values and values[-1].source:  # Neither goes through the map.
            self._spend(sum(value.size.steps for value in values if not value.source))
            for value in values:
                self._whole(value)
            return _Value(SCALAR)
        if name in functions.NAMES:
            self.calls.append(call)
        sizes = [self._whole(value).size for value in values]
        size, steps = costs.estimate(name, sizes, values[1].literal if len(values) > 1 else None)
        self._spend(steps)
        return _Value(size)

    def _loop(self, loop: Loop, scope: _Scope) -> _Value:
        items, start = self._use(loop.range, scope).size, self._visit(loop.start, scope)
        if loop.range == Collection([]) and isinstance(loop.step, Variable):  # This is `cel.bind`.
            return self._visit(loop.result, {**scope, loop.accumulator: start})
        inside = {**scope, **dict.fromkeys(loop.variables, _Value(items.inner)), loop.accumulator: self._whole(start)}
        repeats = self._repeats
        self._repeats *= max(items.items, 1)
        self._use(loop.condition, inside)
        # An expression cannot name the accumulator, so each round adds no more to it than the first does.
        added = self._use(loop.step, inside).size
        self._repeats = repeats
        total = _Value(Size(0, items.items * added.items, added.item))
        return self._use(loop.result, {**scope, loop.accumulator: total})
