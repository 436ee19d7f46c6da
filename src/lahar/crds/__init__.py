"""The CRDs that Lahar reads, for clusters that do not have Volcano's.

Volcano validates its objects with webhooks, and Lahar runs none. The rules in these CRDs stand in for them, and
admission policies add the rules that a CRD cannot express. Objects keep Volcano's names and fields, so the same
manifests work with either set.
"""

from importlib.resources import files


def crd_text() -> str:
    """Returns the definitions as YAML, ready for `kubectl apply`."""
    return "---\n".join(map(_read, ("podgroup.yaml", "queue.yaml", "command.yaml", "hypernode.yaml", "job.yaml")))


def policy_text() -> str:
    """Returns the admission policies as YAML. Their files do not end in `.yaml`, or Helm would install them as CRDs."""
    return "---\n".join(map(_read, ("queue.policy", "tenants.policy")))


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")
