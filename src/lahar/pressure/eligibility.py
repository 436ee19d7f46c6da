"""The pods that no plugin can have evicted."""

from lahar.objects import Metadata
from lahar.objects.literals import is_true
from lahar.objects.volcano import PREEMPTABLE_KEY
from lahar.pressure.pods import KATALYST_LEVEL, Pod
from lahar.pressure.settings import Settings

_CRITICAL_PRIORITY = 2_000_000_000
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


def refuses_eviction(pod_or_group: Metadata) -> bool:
    preemptable = pod_or_group.setting(PREEMPTABLE_KEY)
    return preemptable is not None and not is_true(preemptable)


def is_protected(pod: Pod, settings: Settings) -> bool:
    metadata = pod.metadata
    return (
        pod.priority >= _CRITICAL_PRIORITY
        or _MIRROR_ANNOTATION in metadata.annotations
        or any(owner.kind == "DaemonSet" for owner in metadata.owner_references)
        or metadata.annotations.get(KATALYST_LEVEL) == "system_cores"
        or refuses_eviction(metadata)
        or metadata.namespace in settings.exempt_namespaces
        or any(metadata.setting(key) is not None for key in settings.exempt_keys)
    )
