"""Reads the syntax tree of a CEL expression.

The library shows a tree only as a serialized protocol buffer. The numbers below are those of the fields in the CEL
specification's `syntax.proto`.
"""

from collections import defaultdict
from dataclasses import dataclass

from lahar.objects.cel import SelectorError

_VARINT, _FIXED_64, _BYTES = 0, 1, 2


@dataclass
class Literal:
    text: str | None
    """This is None for anything but a string."""
    length: int


@dataclass
class Variable:
    name: str
    spelling: memoryview
    """These are the bytes of the name in the serialized tree."""


@dataclass
class Field:
    """`operand.name`, or `has(operand.name)`."""

    operand: "Node"
    name: str
    is_test: bool


@dataclass
class Call:
    """A function, a method or an operator. A method's receiver is its first argument."""

    name: str
    arguments: list["Node"]
    spelling: memoryview


@dataclass
class Collection:
    """A list, or a map with its keys and values as items."""

    items: list["Node"]


@dataclass
class Loop:
    """What every macro but `has` expands to. `cel.bind` is a loop over nothing whose accumulator is the variable."""

    variables: list[str]
    range: "Node"
    accumulator: str
    start: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Literal | Variable | Field | Call | Collection | Loop


def read_tree(serialized: bytearray) -> Node:
    """Reads what the library's `serialize` gave for an expression that was parsed and not checked."""
    parsed = _Message(memoryview(serialized)).message(2)
    return parsed.node(2)


def stand_in(name: str) -> str:
    """Returns a name of the same length that no expression can contain."""
    return f"{name[0]}#{name[2:]}"


def redirect(node: Variable | Call) -> None:
    """Changes the serialized tree so that the node refers to the stand-in for its name."""
    node.spelling[:] = stand_in(node.name).encode()


class _Message:
    """The strings and the nested messages of one message, by field number. Of a number, only its presence is kept."""

    def __init__(self, data: memoryview) -> None:
        self.fields: dict[int, list[memoryview]] = defaultdict(list)
        position = 0
        while position < len(data):
            tag, position = _varint(data, position)
            if tag & 7 == _VARINT:
                length, position = 0, _varint(data, position)[1]
            elif tag & 7 == _BYTES:
                length, position = _varint(data, position)
            else:
                length = 8 if tag & 7 == _FIXED_64 else 4
            self.fields[tag >> 3].append(data[position : position + length])
            position += length

    def view(self, number: int) -> memoryview:
        return self.fields[number][0] if number in self.fields else memoryview(b"")

    def text(self, number: int) -> str:
        return str(self.view(number), errors="replace")

    def message(self, number: int) -> "_Message":
        return _Message(self.view(number))

    def node(self, number: int) -> Node:
        return _node(self.message(number))

    def nodes(self, *numbers: int) -> list[Node]:
        return [_node(_Message(each)) for number in numbers for each in self.fields.get(number, ())]


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] >= 0x80:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1


def _node(expression: _Message) -> Node:
    kind = max(expression.fields)
    body = expression.message(kind)
    match kind:
        case 3:
            return Literal(body.text(6) if 6 in body.fields else None, len(body.view(6)) + len(body.view(7)))
        case 4:
            return Variable(body.text(1), body.view(1))
        case 5:
            return Field(body.node(1), body.text(2), is_test=3 in body.fields)
        case 6:
            return Call(body.text(2), body.nodes(1, 3), body.view(2))
        case 7:
            return Collection(body.nodes(1))
        case 8 if not body.text(1):
            return Collection([item for entry in body.fields[2] for item in _Message(entry).nodes(3, 4)])
        case 9:
            variables = [name for name in (body.text(1), body.text(8)) if name]
            return Loop(variables, body.node(2), body.text(3), *body.nodes(4, 5, 6, 7))
    raise SelectorError(f"there is no type {body.text(1)}")
