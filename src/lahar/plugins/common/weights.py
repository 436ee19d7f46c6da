"""The weights that scores take as arguments."""

from collections.abc import Iterator
from typing import Annotated, Protocol

from msgspec import Meta

from lahar.plugin import CPU, MEMORY, Resources

Weight = Annotated[float, Meta(ge=0, le=1e9)]
SignedWeight = Annotated[float, Meta(ge=-1e9, le=1e9)]


class Packer(Protocol):
    """The arguments of a plugin that packs by a weighted mean over resources."""

    cpu: float
    memory: float
    resources: list[str]
    resource_weights: dict[str, float]


def weights_for(request: Resources, packer: Packer) -> dict[str, float]:
    """Returns the weight of each resource that is asked for and that counts."""
    weights = {name: packer.resource_weights.get(name, 1) for name in packer.resources}
    weights |= {CPU: packer.cpu, MEMORY: packer.memory}
    return {name: weight for name, weight in weights.items() if weight and request[name]}


def unlisted_weights(packer: Packer, key: str) -> Iterator[str]:
    """Yields a warning for each weight of a resource that the argument `key` does not list."""
    for name in sorted(packer.resource_weights.keys() - packer.resources):
        yield f"the weight of {name} has no effect, as {key} does not list it"
