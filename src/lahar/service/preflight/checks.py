"""The checks, in order."""

from collections.abc import Collection
from pathlib import Path

from lahar import kube
from lahar.framework.policy import Policy
from lahar.manifests import Document
from lahar.objects import KINDS
from lahar.objects.volcano import SCHEDULER_NAME
from lahar.report.preflight import Area, Report
from lahar.scheduler.model.settings import Source
from lahar.service.permissions import Feature
from lahar.service.preflight.access import Applicant, check_rights
from lahar.service.preflight.configuration import check_configuration
from lahar.service.preflight.incumbent import find_configurations, find_incumbents
from lahar.service.preflight.survey import Survey
from lahar.service.preflight.templates import WORKLOAD_KINDS
from lahar.service.preflight.workloads import check_queues, check_workloads


async def preflight(
    client: kube.Client,
    applicant: Applicant,
    configuration: Document | None,
    scheduler_names: Collection[str],
    plugins_dir: Path | None = None,
) -> Report:
    """Without a configuration or names, those of Volcano's scheduler are taken. A `KubeError` means a wrong set-up."""
    report = Report()
    survey = Survey(client, report)

    incumbents = await find_incumbents(survey)
    for incumbent in incumbents:
        report.notes += incumbent.notes()
        for loss in incumbent.losses():
            report.add(Area.CONFIGURATION, f"Deployment {incumbent.metadata.key}", loss)

    features, knows_network, plugins = set(applicant.features), [], set[str]()
    for document in [configuration] if configuration else await find_configurations(survey, incumbents):
        checked = check_configuration(document, report, plugins_dir)
        knows_network.append(checked is not None and Policy(checked.tiers).network is not None)
        if checked:
            plugins.update(entry.kind.name for tier in checked.tiers for entry in tier)
        if checked and checked.metrics.source is Source.METRICS_API:
            features.add(Feature.NODE_LOAD)

    names = scheduler_names or [name for each in incumbents for name in each.scheduler_names] or [SCHEDULER_NAME]
    objects = [each for kind in KINDS for each in await survey.list(kind, is_optional=kind.api.is_optional)]
    workloads = [each for kind in WORKLOAD_KINDS for each in await survey.list(kind, is_optional=True)]
    check_workloads(objects, workloads, frozenset(names), report, knows_network=min(knows_network, default=False))
    if "nodegroup" in plugins:
        check_queues(objects, report)

    await check_rights(client, applicant._replace(features=features), report)
    return report
