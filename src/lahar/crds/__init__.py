"""The CRDs that Lahar reads, for clusters without Volcano's. Their rules stand in for its webhooks."""

from importlib.resources import files


def crd_text() -> str:
    """The definitions as YAML, ready for `kubectl apply`."""
    return "---\n".join(map(_read, ("podgroup.yaml", "queue.yaml", "command.yaml", "hypernode.yaml")))


def policy_text() -> str:
    """The admission policies as YAML. Their files have another ending, or Helm would install them among the CRDs."""
    return "---\n".join(map(_read, ("queue.policy", "tenants.policy")))


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")
