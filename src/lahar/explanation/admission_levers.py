"""The limits on admission that belong to no queue: overcommit's factor, and quotas."""

from collections.abc import Iterator
from math import ceil

from lahar.cluster import Reason
from lahar.explanation.causes import cause_of
from lahar.explanation.changes import Change, Edit, patch_command
from lahar.explanation.levers import Lever, amounts
from lahar.explanation.trials import Trials
from lahar.objects import ResourceQuota
from lahar.objects.quantity import describe_amount, format_quantity, resource_of
from lahar.plugins.overcommit import ClusterFull, Overcommit
from lahar.plugins.resourcequota import QuotaExceeded


class AdmissionLevers:
    def __init__(self, trials: Trials) -> None:
        self._configuration = trials.inputs.configuration
        self._quotas = {each.metadata.key: each for each in trials.inputs.objects if isinstance(each, ResourceQuota)}
        self._total = trials.cluster.nodes.total

    def against(self, reason: Reason) -> Iterator[Lever]:
        cause = cause_of(reason)
        if isinstance(cause, ClusterFull) and cause.total:
            yield self._overcommit(cause)
        elif isinstance(cause, QuotaExceeded):
            yield self._quota(cause)

    def _overcommit(self, full: ClusterFull) -> Lever:
        """In hundredths."""

        def change(value: int) -> Change:
            arguments = {"factor": value / 100}
            tiers = tuple(
                tuple(entry._replace(arguments=arguments) if entry.kind is Overcommit else entry for entry in tier)
                for tier in self._configuration.tiers
            )
            words = f"Raise overcommit-factor in the scheduler's configuration from {full.factor:g} to {value / 100}"
            return Change(words, configuration=self._configuration._replace(tiers=tiers))

        least = round(full.factor * 100) + 1
        guess = max(ceil(100 * (full.needed + full.used + full.owed) / full.total), least)
        return Lever("overcommit-factor", range(least, 2 * guess), guess, change)

    def _quota(self, exceeded: QuotaExceeded) -> Lever:
        quota, key, hard = self._quotas[exceeded.quota], exceeded.key, exceeded.hard
        name, guess = f"the {key} of quota {exceeded.quota}", exceeded.taken + exceeded.needed

        def change(value: int) -> Change:
            amount = {"hard": {key: format_quantity(key, value)}}
            words = f"Raise {name} from {describe_amount(key, hard)} to {format_quantity(key, value)}"
            patch = {"spec": amount, "status": amount} if quota.status.hard else {"spec": amount}
            return Change(words, [patch_command(quota.api, quota.metadata, {"spec": amount})], [Edit(quota, patch)])

        farthest = 2 * guess + self._total[resource_of(key)]
        return Lever(name, *amounts(key, hard, guess, farthest), change)
