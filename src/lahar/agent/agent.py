"""The agent's passes: sample the node, step the judges, carry out what they say."""

import asyncio
import logging
import time

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from lahar import kube
from lahar.agent.cluster_budget import ClusterBudget
from lahar.agent.evictor import Evictor
from lahar.agent.options import Options
from lahar.agent.reporter import Reporter
from lahar.agent.sensors.sampler import Sampler
from lahar.agent.taints import SLACK, TaintWriter, recorded_taints
from lahar.agent.view import View
from lahar.objects import Node
from lahar.pressure.judge import Judge
from lahar.pressure.samples import Sample
from lahar.pressure.settings import Configuration
from lahar.pressure.verdict import Verdict
from lahar.runtime.events import Events
from lahar.runtime.health import Pulse
from lahar.runtime.outbox import Outbox
from lahar.runtime.tasks import race

log = logging.getLogger(__name__)

GANGS_SECONDS = 0.4
"""The longest that a pass waits for PodGroups."""


class Agent:
    def __init__(
        self,
        client: kube.Client,
        node: Node,
        configuration: Configuration,
        options: Options,
        registry: CollectorRegistry,
    ) -> None:
        self.sampler = Sampler(options.roots)
        self._client = client
        self._settings, plugins = configuration
        self._options = options
        self._view = View(client, node)
        self._event_outbox, self._taint_outbox = Outbox(workers=1), Outbox(workers=1)
        self._reporter = Reporter(Events(client, self._event_outbox), self.sampler.summaries, registry)
        self._taints = TaintWriter(client, self._taint_outbox, self._settings.quiet_period)
        self._evictors: list[Evictor] = []
        latest = time.time() + self._settings.quiet_period * (1 + SLACK) + 1
        inherited = {key: min(until, latest) for key, until in recorded_taints(node.metadata).items()}
        if not options.is_dry_run:
            self._add_evictor(
                Judge([each for each in plugins if not each.dry_run], self._settings, inherited), registry
            )
        elif inherited:
            log.warning(
                "a dry run leaves the taints %s: lift them with `lahar agent --lift-taints`", ", ".join(inherited)
            )
        if dry := [each for each in plugins if each.dry_run or options.is_dry_run]:
            self._add_evictor(Judge(dry, self._settings, {}, is_dry_run=True), CollectorRegistry())

    async def run(self, pulse: Pulse) -> None:
        helpers = (self._view.follow(), self._event_outbox.run(), self._taint_outbox.run())
        await race(self._pass_for_ever(pulse), *helpers, *(evictor.run() for evictor in self._evictors))

    def _add_evictor(self, judge: Judge, registry: CollectorRegistry) -> None:
        lease, record = self._options.budget_lease, self._reporter.record
        if judge.is_dry_run:
            lease, record = replace(lease, name=f"{lease.name}-dry-run"), self._reporter.record_dry
        budget = ClusterBudget(self._client, lease, self._settings.cluster_budget, self._settings.cluster_window)
        # An earlier process may have evicted a pod just now, and a restart must not shorten the interval.
        judge.paused_until = time.time() + self._settings.node_interval
        self._evictors.append(Evictor(self._client, self._options.node, judge, budget, record, registry))

    async def _pass_for_ever(self, pulse: Pulse) -> None:
        await self._view.has_pods.wait()
        names = [name + " (dry run)" * each.judge.is_dry_run for each in self._evictors for name in each.judge.plugins]
        log.info("watching over %s with %s", self._options.node, ", ".join(names) or "no plugin")
        while True:
            sample = self._sample(afresh=False)
            for evictor in self._evictors:
                sample = await self._pass(evictor, sample)
            pulse.beat()
            pulse.unready = None if sample.memory else "the node's memory cannot be read"
            await asyncio.sleep(self._settings.period)

    async def _pass(self, evictor: Evictor, sample: Sample) -> Sample:
        """Steps the judge again for as long as it needs to know more. Returns the latest sample."""
        deadline = time.monotonic() + GANGS_SECONDS
        while True:
            verdict = evictor.judge.step(sample, self._view.gangs())
            self._carry_out(evictor, verdict, sample)
            if verdict.needs_figures:
                sample = self._sample(afresh=True)
            elif not (
                verdict.needs_gangs and await self._view.read_gangs(verdict.needs_gangs, deadline - time.monotonic())
            ):
                return sample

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
