"""`lahar run`: watches feed the cycle, and its decisions become writes. Start reading at `service.py`."""

from lahar.service.configuration import ConfigurationSource
from lahar.service.service import serve

__all__ = ["ConfigurationSource", "serve"]
