"""The PodGroup and Queue CRDs, for clusters that do not have Volcano's. Either set takes the other's objects."""

from importlib.resources import files


def crd_text() -> str:
    """Both definitions as YAML, ready for `kubectl apply`."""
    return "---\n".join(files(__name__).joinpath(name).read_text("utf-8") for name in ("podgroup.yaml", "queue.yaml"))
