"""The agent's process and its loop. Each pass samples the node, steps the judges, and carries out their verdicts."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from lahar import kube
from lahar.agent.evictor import ClusterBudget, Evictor
from lahar.agent.kubelet import Kubelet
from lahar.agent.reporter import Reporter
from lahar.agent.sampler import Roots, Sampler
from lahar.agent.taints import SLACK, TaintWriter, lift_taints, recorded_taints
from lahar.agent.view import View
from lahar.objects import Metadata, Node
from lahar.pressure.judge import Judge, Verdict
from lahar.pressure.samples import Sample
from lahar.pressure.settings import AgentConfiguration
from lahar.runtime.endpoint import Address, serving_metrics
from lahar.runtime.events import Events
from lahar.runtime.health import Health, serving_health
from lahar.runtime.tasks import race, stop_signal
from lahar.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

GANGS_SECONDS = 0.4
"""A pass waits at most this long for PodGroups to be read."""

_STUCK_SECONDS = 120
# Thousands of agents should not each open their watches twice a minute, nor hurry back after an outage.
_RETRY_POLICY = kube.RetryPolicy(watch_length=300, longest_pause=30)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Holds what the command line says: the node, where its figures come from, and the addresses to serve on."""

    node: str
    kubeconfig: Path | None
    is_dry_run: bool
    roots: Roots
    kubelet_url: str | None
    is_kubelet_insecure: bool
    budget_lease: Metadata
    metrics: Address | None
    health: Address | None


class Agent:
    """Joins the sampler, the judges and their evictors, and runs a pass once in each period.

    There are at most two judges: one for the plugins that act, and one for those in a dry run.
    """

    def __init__(
        self,
        client: kube.Client,
        node: Node,
        configuration: AgentConfiguration,
        options: Options,
        registry: CollectorRegistry,
    ) -> None:
        self.sampler = Sampler(options.roots)
        self._client = client
        self._settings, plugins = configuration
        self._options = options
        self._view = View(client, node)
        self._event_queue, self._taint_queue = WorkQueue(workers=1), WorkQueue(workers=1)
        self._reporter = Reporter(Events(client, self._event_queue), self.sampler.summaries, registry)
        self._taints = TaintWriter(client, self._taint_queue, self._settings.quiet_period)
        self._evictors: list[Evictor] = []
        # The taints of an earlier process stay, but for no longer than this configuration could have recorded.
        latest = time.time() + self._settings.quiet_period * (1 + SLACK) + 1
        inherited = {key: min(until, latest) for key, until in recorded_taints(node.metadata).items()}
        if not options.is_dry_run:
            acting = [each for each in plugins if not each.dry_run]
            self._add_evictor(Judge(acting, self._settings, inherited), registry)
        elif inherited:
            log.warning(
                "a dry run leaves the taints %s: lift them with `lahar agent --lift-taints`", ", ".join(inherited)
            )
        if dry := [each for each in plugins if each.dry_run or options.is_dry_run]:
            self._add_evictor(Judge(dry, self._settings, {}, is_dry_run=True), CollectorRegistry())

    async def run(self, health: Health) -> None:
        helpers = (self._view.follow(), self._event_queue.run(), self._taint_queue.run())
        await race(self._pass_for_ever(health), *helpers, *(evictor.run() for evictor in self._evictors))

    def _add_evictor(self, judge: Judge, registry: CollectorRegistry) -> None:
        lease, record = self._options.budget_lease, self._reporter.record
        if judge.is_dry_run:
            lease, record = replace(lease, name=f"{lease.name}-dry-run"), self._reporter.record_dry
        budget = ClusterBudget(self._client, lease, self._settings.cluster_budget, self._settings.cluster_window)
        # An earlier process may have evicted a pod just now, and a restart must not shorten the interval.
        judge.paused_until = time.time() + self._settings.node_interval
        self._evictors.append(Evictor(self._client, self._options.node, judge, budget, record, registry))

    async def _pass_for_ever(self, health: Health) -> None:
        await self._view.has_pods.wait()
        names = [
            f"{name} (dry run)" if evictor.judge.is_dry_run else name
            for evictor in self._evictors
            for name in evictor.judge.plugins
        ]
        log.info("watching over %s with %s", self._options.node, ", ".join(names) or "no plugin")
        while True:
            sample = self._sample(afresh=False)
            for evictor in self._evictors:
                sample = await self._pass(evictor, sample)
            health.beat()
            health.unready = None if sample.memory else "the node's memory cannot be read"
            await asyncio.sleep(self._settings.period)

    async def _pass(self, evictor: Evictor, sample: Sample) -> Sample:
        """Steps the judge again for as long as it needs to know more. Returns the latest sample."""
        deadline = time.monotonic() + GANGS_SECONDS
        while True:
            verdict = evictor.judge.step(sample, self._view.gangs())
            self._carry_out(evictor, verdict, sample)
            if verdict.needs_figures:
                sample = self._sample(afresh=True)
                continue
            if not verdict.needs_gangs:
                return sample
            if not await self._view.read_gangs(verdict.needs_gangs, deadline - time.monotonic()):
                return sample  # The late ones go on being read, and a later pass uses them.

    def _carry_out(self, evictor: Evictor, verdict: Verdict, sample: Sample) -> None:
        self._reporter.tell(verdict, sample.node, is_dry_run=evictor.judge.is_dry_run)
        evictor.carry_out(verdict)
        if sample.is_fresh:
            evictor.forget_all_but({pod.uid for pod in sample.pods})
        if not evictor.judge.is_dry_run:
            self._taints.want(verdict.taints, self._view.node)

    def _sample(self, *, afresh: bool) -> Sample:
        sample = self.sampler.sample(time.time(), self._view.node, self._view.pods, afresh=afresh)
        self._reporter.observe(sample)
        return sample


async def serve(configuration: AgentConfiguration, options: Options) -> None:
    """Runs until SIGTERM or SIGINT. A `KubeError` or a `ListenError` means that the set-up is wrong.

    Its taints stay when it stops, since that is most often for a restart.
    """
    stop = stop_signal()
    await race(_watch_over(configuration, options), stop.wait())
    log.info("stopping")


async def lift(kubeconfig: Path | None, node: str | None) -> dict[str, list[str]]:
    """Lifts the taints that agents have left, for `--lift-taints`. Returns their keys by node."""
    async with kube.connect(kubeconfig) as client:
        return await lift_taints(client, node)


async def _watch_over(configuration: AgentConfiguration, options: Options) -> None:
    registry, health = CollectorRegistry(), Health(_STUCK_SECONDS + configuration.settings.period)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(kube.connect(options.kubeconfig, retry_policy=_RETRY_POLICY))
        if options.health:
            await stack.enter_async_context(serving_health(health, options.health, None))
        agent = Agent(client, await _own_node(client, options.node), configuration, options, registry)
        if options.metrics:
            await stack.enter_async_context(serving_metrics(registry, options.metrics))
        if options.kubelet_url is None:
            log.info("disks are not watched, as there is no --kubelet-address")
            await agent.run(health)
        else:
            connection = kube.connect(options.kubeconfig, options.kubelet_url, insecure=options.is_kubelet_insecure)
            kubelet = Kubelet(await stack.enter_async_context(connection), options.node)
            await race(agent.run(health), agent.sampler.summaries.poll(kubelet))


async def _own_node(client: kube.Client, name: str) -> Node:
    try:
        node = await kube.get(client, Node.api, Metadata(name), Node)
    except msgspec.DecodeError as error:
        raise kube.KubeError(f"the node {name!r} cannot be read: {error}") from error
    if node is None:
        raise kube.KubeError(f"there is no node {name!r}")
    return node
