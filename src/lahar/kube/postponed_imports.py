"""Imports a package without the parts of it that may never be used.

The `kubernetes` package imports its whole API client, pydantic and requests, which takes a tenth of the scheduler's
start. Of all the ways to log in, only an OpenID Connect provider needs any of that.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    """Takes a module's place while others import it, and imports the real one when it is used after that."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is not self:
            return getattr(import_module(self.__name__), name)
        if name.startswith("__"):
            raise AttributeError(name)
        # This answers `from module import name`, and will do for a function or a class that is only ever called.
        return lambda *arguments, **keywords: getattr(self, name)(*arguments, **keywords)


@contextmanager
def postponing(*modules: str) -> Iterator[None]:
    """Within this context, an import of one of these modules is put off until the module is used."""
    stand_ins = {name: _StandIn(name) for name in modules if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
