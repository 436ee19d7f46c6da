"""The built-in plugins, one policy to a module. They import nothing of Lahar but `lahar.plugin`."""

from lahar.plugin import Plugin
from lahar.plugins.binpack import Binpack
from lahar.plugins.conformance import Conformance
from lahar.plugins.drf import Drf
from lahar.plugins.gang import Gang
from lahar.plugins.nodeorder import NodeOrder
from lahar.plugins.overcommit import Overcommit
from lahar.plugins.predicates import Predicates
from lahar.plugins.priority import Priority
from lahar.plugins.proportion import Proportion

BUILT_IN: tuple[type[Plugin], ...] = (
    Priority,
    Gang,
    Conformance,
    Overcommit,
    Drf,
    Predicates,
    Proportion,
    NodeOrder,
    Binpack,
)
