"""`deviceshare`: lets pods share a GPU's memory and cores, through Volcano's vGPU device plugin."""

from collections.abc import Iterator
from typing import Annotated, Literal

from lahar.plugin import CardSharing, Key, Plugin, SharesCards
from lahar.plugins.common.weights import Weight

_WAITS = "only vGPU is supported, so the pods that need this mode stay pending"
_DEFAULT_NAMES = "only `hami-core` cards under the default resource names are supported"


class DeviceShare(Plugin, SharesCards):
    """Gives each pod that asks for `volcano.sh/vgpu-number` its cards, and its memory and cores on each."""

    name = "deviceshare"
    skips_checks = True
    is_on: Annotated[bool, Key("deviceshare.VGPUEnable")] = False
    """Without this, pods that ask for a share of a card stay pending."""
    policy: Annotated[Literal["", "binpack", "spread"], Key("deviceshare.SchedulePolicy")] = ""
    """`binpack` takes the fullest card that fits, and `spread` the one with the fewest sharers."""
    weight: Annotated[Weight, Key("deviceshare.ScheduleWeight")] = 0
    """A node scores up to 100 times this for each card, by the same policy."""
    exclusive_rules: Annotated[list[dict[str, str]], Key("deviceshare.GPUExclusiveRules")] = []
    """Sets of labels. Two pods that have all the labels of one set never share a card."""

    inert_arguments = {
        "deviceshare.GPUSharingEnable": _WAITS,
        "deviceshare.GPUNumberEnable": _WAITS,
        "deviceshare.AscendMindClusterVNPUEnable": _WAITS,
        "deviceshare.AscendHAMiVNPUEnable": _WAITS,
        "deviceshare.NodeLockEnable": "a node's device plugin is handed one pod at a time, which needs no lock",
        "deviceshare.KnownGeometriesCMName": _DEFAULT_NAMES,
        "deviceshare.KnownGeometriesCMNamespace": _DEFAULT_NAMES,
    }

    def argument_warnings(self) -> Iterator[str]:
        if not self.is_on:
            yield "it has no effect without deviceshare.VGPUEnable"

    def card_sharing(self) -> CardSharing | None:
        return CardSharing(self.policy, self.weight, tuple(self.exclusive_rules)) if self.is_on else None
