"""Writes the devices that a `Start` has given its pods, and takes them back if the pods are not bound after all.

The API server checks next to nothing here: it accepts one device in two claims, and an allocation that is half undone
keeps its devices for ever. So `binder.py` lets a gang be bound only when all its resource claims are written
(`writer.py`), its devices are ready, and no other claim has them (`clashes.py`). What an earlier process has left
behind is cleared by `leftovers.py`. Shares of vGPU cards need no claim, and go with the bind (`cards.py`).
"""

from lahar.service.binding.devices.binder import DeviceBinder, DeviceFailure, DeviceWait
from lahar.service.binding.devices.cards import CardHandover, cards_of

__all__ = ["CardHandover", "DeviceBinder", "DeviceFailure", "DeviceWait", "cards_of"]
