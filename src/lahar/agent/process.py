"""The agent as a process: how it starts and stops."""

import logging
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
from prometheus_client import CollectorRegistry

from lahar import kube
from lahar.agent.agent import Agent
from lahar.agent.options import Options
from lahar.agent.sensors.summary import Kubelet
from lahar.agent.taints import lift_taints
from lahar.objects import Metadata, Node
from lahar.pressure.settings import Configuration
from lahar.runtime.endpoint import serving_metrics
from lahar.runtime.health import Pulse, serving_health
from lahar.runtime.tasks import race, stop_signal

log = logging.getLogger(__name__)

_STUCK_SECONDS = 120
# Thousands of agents should not each open their watches twice a minute, nor hurry back after an outage.
_RETRY_POLICY = kube.RetryPolicy(watch_length=300, longest_pause=30)


async def serve(configuration: Configuration, options: Options) -> None:
    """Runs until SIGTERM or SIGINT. A `KubeError` or a `ListenError` means that the set-up is wrong.

    Its taints stay when it stops, since that is most often for a restart.
    """
    stop = stop_signal()
    await race(_watch_over(configuration, options), stop.wait())
    log.info("stopping")


async def lift(kubeconfig: Path | None, node: str | None) -> dict[str, list[str]]:
    async with kube.connect(kubeconfig) as client:
        return await lift_taints(client, node)


async def _watch_over(configuration: Configuration, options: Options) -> None:
    registry, pulse = CollectorRegistry(), Pulse(_STUCK_SECONDS + configuration.settings.period)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(kube.connect(options.kubeconfig, retry_policy=_RETRY_POLICY))
        if options.health:
            await stack.enter_async_context(serving_health(pulse, options.health, None))
        agent = Agent(client, await _own_node(client, options.node), configuration, options, registry)
        if options.metrics:
            await stack.enter_async_context(serving_metrics(registry, options.metrics))
        if options.kubelet_url is None:
            log.info("disks are not watched, as there is no --kubelet-address")
            await agent.run(pulse)
        else:
            connection = kube.connect(options.kubeconfig, options.kubelet_url, insecure=options.is_kubelet_insecure)
            kubelet = Kubelet(await stack.enter_async_context(connection), options.node)
            await race(agent.run(pulse), agent.sampler.summaries.poll(kubelet))


async def _own_node(client: kube.Client, name: str) -> Node:
    try:
        node = await kube.get(client, Node.api, Metadata(name), Node)
    except msgspec.DecodeError as error:
        raise kube.KubeError(f"the node {name!r} cannot be read: {error}") from error
    if node is None:
        raise kube.KubeError(f"there is no node {name!r}")
    return node
