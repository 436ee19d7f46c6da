"""How a plugin switches the rules for volumes on. They are no filters, since a placed pod takes its volumes with it."""

from lahar.cluster.volumes.mounts import VolumeChecks


class ChecksVolumes:
    """A second base class for a plugin that has filters."""

    def volume_checks(self) -> VolumeChecks:
        raise NotImplementedError
