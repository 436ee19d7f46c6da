"""Volcano's Command: an order to the controller of a Queue or of a Volcano Job."""

from lahar.objects.meta import Api, Object, OwnerReference


class Command(Object, frozen=True):
    api = Api("bus.volcano.sh/v1alpha1", "Command", "commands", namespaced=True)

    action: str = ""
    target: OwnerReference = OwnerReference()
