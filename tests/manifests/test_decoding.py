"""To Kubernetes a null field is a missing one. The fields come from the structs, so a new one is tried too."""

import copy
import json

import msgspec
from msgspec import inspect

from lahar.manifests import Document, InputError
from lahar.manifests.decoding import decode_manifest
from lahar.manifests.names import NameGenerator
from lahar.manifests.reader import READ_KINDS

NEEDED = {
    "Metadata": {"name": "a"},
    "PodSpec": {"containers": [{}]},
    "TemplateSpec": {"containers": [{}]},
    "JobVolume": {"volumeClaimName": "a", "volumeClaim": {}},
}
"""Beyond the fields that have no default."""


def least(of):
    """The smallest valid value of a type."""
    match of:
        case inspect.StructType():
            required = {field.encode_name: least(field.type) for field in of.fields if field.required}
            return required | copy.deepcopy(NEEDED.get(of.cls.__name__, {}))
        case inspect.VarTupleType():
            return [least(of.item_type)]
        case inspect.LiteralType():
            return of.values[0]
    return 1 if isinstance(of, inspect.IntType) else "a"


def pairs(of, seen):
    """For each place within the type, a value that has null there and one that has nothing."""
    match of:
        case inspect.UnionType():
            for each in of.types:
                yield from pairs(each, seen)
        case inspect.VarTupleType():
            yield [None], []
            yield from (([null], [missing]) for null, missing in pairs(of.item_type, seen))
        case inspect.DictType(value_type=inspect.StrType() | inspect.IntType()) | inspect.CustomType():
            yield {"cpu": None}, {}
        case inspect.StructType() if of.cls not in seen:
            seen.add(of.cls)
            for field in of.fields:
                name, rest = field.encode_name, least(of)
                rest.pop(name, None)
                yield rest | {name: None}, rest
                yield from ((rest | {name: null}, rest | {name: missing}) for null, missing in pairs(field.type, seen))


def outcome(kind, content):
    try:
        return decode_manifest(kind, kind.api.api_version, Document("f", content), NameGenerator()).object
    except InputError as error:
        return str(error)


def test_null_in_any_field_is_the_same_as_leaving_it_out():
    seen, decoded = set(), 0
    for kind in READ_KINDS:
        for null, missing in pairs(inspect.type_info(kind), seen):
            expected = outcome(kind, missing)
            assert outcome(kind, null) == expected, null
            assert outcome(kind, msgspec.Raw(json.dumps(null).encode())) == expected, null
            decoded += isinstance(expected, kind)
    assert decoded > 300
