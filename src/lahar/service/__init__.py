"""`lahar run`: watches feed the cycle, and its decisions become writes. Start reading at `service.py`."""

from lahar.service.service import serve

__all__ = ["serve"]
