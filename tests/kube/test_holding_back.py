import asyncio
import time

import pytest

from lahar import kube
from lahar.kube.client import Throttle
from lahar.kube.fence import Fence, NotAllowedError
from lahar.objects import Namespace


class ClosesAfterOneCheck(Fence):
    """As for a process that is frozen between deciding to send and sending."""

    def check(self):
        super().check()
        self.open_until = time.monotonic()


async def test_behind_a_closed_fence_a_client_reads_and_does_not_write(control_plane, admin):
    async with kube.connect(control_plane.kubeconfig) as client:
        client.fence = ClosesAfterOneCheck()
        with pytest.raises(NotAllowedError):
            await kube.create(client, Namespace.api, {"metadata": {"name": "fenced"}})
        await kube.create(client.independent_copy(), Namespace.api, {"metadata": {"name": "free"}})
        names = {each.metadata.name for each in await kube.list_all(client, Namespace)}
    assert names & {"fenced", "free"} == {"free"}


async def test_a_throttle_lets_a_burst_through_and_spaces_out_the_rest(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr("lahar.kube.client.time", type("Clock", (), {"monotonic": lambda: 100.0}))
    throttle = Throttle(rate=2, burst=3)
    for _ in range(6):
        await throttle.wait()
    assert pauses == [0.5, 1, 1.5]
