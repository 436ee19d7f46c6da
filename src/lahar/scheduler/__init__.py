"""The cycle and all that it decides with. Start reading at `scheduler.py`."""

from lahar.configurable.findings import ConfigurationError
from lahar.scheduler.config.entries import Configuration
from lahar.scheduler.config.loader import load_configuration
from lahar.scheduler.scheduler import Scheduler

__all__ = ["Configuration", "ConfigurationError", "Scheduler", "load_configuration"]
