"""The node agent's built-in plugins, one to a module.

Each decides for one kind of pressure whether a sample meets a threshold, and how much each pod's leaving would help.
Timing, blame and eviction are left to `lahar.pressure`. These plugins use only the public names of
`lahar.agent_plugin`, so a user's plugin can do all that they do.
"""

from lahar.agent_plugin import Plugin
from lahar.agent_plugins.disk import DiskPressure
from lahar.agent_plugins.memory import MemoryPressure
from lahar.agent_plugins.overuse import Overuse
from lahar.agent_plugins.watermarks import Watermarks

BUILT_IN: tuple[type[Plugin], ...] = (MemoryPressure, DiskPressure, Watermarks, Overuse)
