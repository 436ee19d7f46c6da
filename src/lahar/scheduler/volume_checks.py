"""How a plugin switches the rules for volumes on. They are no filters, since a placed pod takes its volumes with it."""

from lahar.cluster.volumes.mounts import VolumeChecks
from lahar.scheduler.config.switches import Switch
from lahar.scheduler.policy import Policy


class ChecksVolumes:
    """A second base class for a plugin that has filters."""

    def volume_checks(self) -> VolumeChecks:
        raise NotImplementedError


def volume_checks(policy: Policy) -> VolumeChecks:
    plugins = (plugin for tier in policy.by_tier("filters", Switch.PREDICATE) for plugin in tier)
    return next((each.volume_checks() for each in plugins if isinstance(each, ChecksVolumes)), VolumeChecks())
