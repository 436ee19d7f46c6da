"""The node agent's built-in plugins, one to a module."""

from lahar.agent_plugin import Plugin
from lahar.agent_plugins.disk import DiskPressure
from lahar.agent_plugins.memory import MemoryPressure
from lahar.agent_plugins.overuse import Overuse
from lahar.agent_plugins.watermarks import Watermarks

BUILT_IN: tuple[type[Plugin], ...] = (MemoryPressure, DiskPressure, Watermarks, Overuse)
