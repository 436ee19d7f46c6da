"""A stand-in for a CSI provisioner. It acts when the test says so, and leaves the binding to Kubernetes' controller."""

from testbed.admin import Admin
from testbed.storage import SELECTED_NODE, ZONE, volume
from testbed.waiting import eventually

CONTROLLERS = (
    "--controllers=persistentvolume-binder-controller,persistentvolumeclaim-protection-controller,"
    "persistentvolume-protection-controller,ephemeral-volume-controller"
)
"""The argument with which kube-controller-manager does its part."""


class Provisioner:
    """Makes a claim's volume on request."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    def asked(self, name: str) -> str:
        """Waits until a scheduler has selected a node for the claim, and returns it."""

        def selected() -> str | None:
            claim = self._admin.get("PersistentVolumeClaim", name)
            return claim and claim["metadata"].get("annotations", {}).get(SELECTED_NODE)

        return eventually(selected, f"a node for the claim {name}")

    def provision(self, name: str, zone: str | None = None) -> None:
        """Makes the volume in the zone of the selected node, or in another, and waits until the claim is bound."""
        node = self._admin.get("Node", self.asked(name))
        claim = self._admin.get("PersistentVolumeClaim", name)
        reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        spec, zone = claim["spec"], zone or node["metadata"]["labels"][ZONE]
        made = {"of": spec["storageClassName"], "modes": spec["accessModes"], "capacity": spec["resources"]["requests"]}
        self._admin.create(volume(f"pv-{name}", zone=zone, phase=None, claimRef=reference, **made))
        eventually(lambda: self._admin.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound", name)

    def give_up(self, name: str) -> None:
        self.asked(name)
        self._admin.patch("PersistentVolumeClaim", name, {"metadata": {"annotations": {SELECTED_NODE: None}}})
