"""Decides which jobs are admitted, where their pods go, and who is evicted for them.

Start reading at `scheduler.py`, which lists the phases of a cycle. The phases are in `actions/`, and do everything
through `cycle.py`. The packages below that answer its questions, and none of them knows the cycle.

The scheduler does no I/O, reads no clock and draws no random number, and ties go by name. So the same objects give the
same decisions, in a live run, a plan or a simulation, and after a restart.
"""

from lahar.configurable.document import ConfigurationError
from lahar.scheduler.config.loader import Configuration, load_configuration
from lahar.scheduler.scheduler import Scheduler

__all__ = ["Configuration", "ConfigurationError", "Scheduler", "load_configuration"]
