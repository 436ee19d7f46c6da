"""The built-in plugins can do nothing that a user's plugin cannot. `make lint` checks what they import."""

import os

import pytest
from mypy.build import build
from mypy.find_sources import create_source_list
from mypy.nodes import MemberExpr
from mypy.options import Options
from mypy.server.subexpr import get_subexpressions
from mypy.types import Instance, TupleType, flatten_nested_unions, get_proper_types

from tests.extending.manual import PROVISIONAL, PUBLIC, ROOT, rows


def members_touched():
    """Yields each member that the plugins name, after the class that defines it. mypy knows the types."""
    options = Options()
    options.export_types, options.preserve_asts, options.cache_dir = True, True, os.devnull
    sources = create_source_list([str(ROOT / "src/lahar/plugins")], options)
    result = build(sources, options)
    for source in sources:
        for node in get_subexpressions(result.files[source.module]):
            if isinstance(node, MemberExpr) and node.expr in result.types:
                for kind in get_proper_types(flatten_nested_unions([result.types[node.expr]])):
                    instance = kind.partial_fallback if isinstance(kind, TupleType) else kind
                    if isinstance(instance, Instance) and (owner := instance.type.get_containing_type_info(node.name)):
                        yield owner.fullname, node.name


@pytest.mark.slow
def test_the_built_in_plugins_touch_only_the_members_that_the_manual_lists():
    tables = rows(PUBLIC) + rows(PROVISIONAL) + rows(PROVISIONAL, table=1)
    listed = {(name, member) for names, members, *_ in tables for name in names for member in members}
    # The manual lists the parts of the API's objects as a whole.
    owners = (
        "lahar.cluster.",
        "lahar.configurable.",
        "lahar.framework.",
        "lahar.scheduler.",
        "lahar.objects.resources.",
    )
    touched = {(owner.rpartition(".")[2], member) for owner, member in members_touched() if owner.startswith(owners)}
    assert ("Queue", "weight") in touched
    assert touched - listed == set()
