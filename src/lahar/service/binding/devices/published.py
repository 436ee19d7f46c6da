"""Looks up the devices and the classes that a decision has named. Any of them may have gone since."""

from lahar.cluster.devices.allocations import DeviceId
from lahar.cluster.devices.catalog import DeviceCatalog
from lahar.cluster.devices.offers import Offer
from lahar.objects.devices import DeviceClass


class NotAllocatableError(Exception):
    """A claim cannot get the devices that were chosen for it. The message completes "claim gpus ..."."""


def find_offer(catalog: DeviceCatalog, device: DeviceId) -> Offer | None:
    pool = catalog.pool(device.driver, device.pool)
    return next((each for each in pool.offers if each.id == device), None) if pool else None


def class_named(catalog: DeviceCatalog, name: str) -> DeviceClass:
    if name not in catalog.classes:
        raise NotAllocatableError(f"needs the class {name}, which has gone")
    return catalog.classes[name]


def class_serving(catalog: DeviceCatalog, resource: str) -> str | None:
    """Returns the name of the class behind an extended resource."""
    return catalog.class_named_by(resource) or catalog.extended_resources().get(resource)
