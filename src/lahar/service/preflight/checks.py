"""The checks in their order, with those of the configuration and of the rights."""

import asyncio
import re
from collections.abc import Collection
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from lahar import catalog, kube
from lahar.cluster.devices.requests import CardSharing
from lahar.framework.policy import Policy
from lahar.manifests import Document
from lahar.objects import KINDS, Metadata
from lahar.objects.devices import ResourceClaim
from lahar.objects.volcano import SCHEDULER_NAME
from lahar.report.preflight import Area, Report
from lahar.scheduler import Configuration, ConfigurationError
from lahar.scheduler.model.settings import Source
from lahar.service.permissions import DEVICES, Feature, Right, rights_for
from lahar.service.preflight.devices import check_devices, has_device_classes
from lahar.service.preflight.queues import check_queues
from lahar.service.preflight.survey import Survey, qualified
from lahar.service.preflight.volcano import find_configurations, find_deployments
from lahar.service.preflight.webhooks import check_webhooks
from lahar.service.preflight.workloads import WORKLOAD_KINDS, api_groups_in_use, check_workloads

_LOSS = re.compile(r"tiers\[\d+\]\.plugins\[\d+\]: [\w ]*plugin ['\"]|metrics\.type: ")
"""This matches the warnings that a whole plugin or source of load is lost. The others are about details."""


class Applicant(NamedTuple):
    """Says who would run Lahar, and how."""

    account: Metadata | None
    """This is a service account, or None for whoever asks."""
    features: Collection[Feature]
    lease: Metadata
    needs_devices: bool = True
    groups_in_use: Collection[str] | None = None
    """If this is given, optional rights are needed only in these API groups."""


async def check_rights(client: kube.Client, applicant: Applicant, report: Report) -> None:
    """Reports the rights that `lahar run` would lack, by access reviews, which the API server does not store."""
    who = applicant.account.key if applicant.account else "you"
    try:
        for right in rights_for(applicant.features):
            if right.group == DEVICES and not applicant.needs_devices:
                continue
            if right.is_optional and applicant.groups_in_use is not None and right.group not in applicant.groups_in_use:
                continue
            answers = await asyncio.gather(*(_may(client, applicant, right, verb) for verb in right.verbs))
            if lacking := ", ".join(verb for verb, may in zip(right.verbs, answers, strict=True) if not may):
                places = {
                    Feature.ELECTION: f" {applicant.lease.key}",
                    Feature.HISTORY: f" in {applicant.lease.namespace}",
                }
                place = places.get(right.feature, "")
                problem = f"{who} may not {lacking}{place}, which Lahar needs to {right.purpose}"
                report.add(Area.PERMISSION, qualified(right.resource, right.group), problem)
    except kube.ApiError as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise
        report.add(Area.UNCHECKED, "permissions", str(error))


async def _may(client: kube.Client, applicant: Applicant, right: Right, verb: str) -> bool:
    resource, _, part = right.resource.partition("/")
    asked = {"group": right.group, "resource": resource, "subresource": part, "verb": verb}
    if right.feature is Feature.ELECTION:
        asked |= {"namespace": applicant.lease.namespace, "name": "" if verb == "create" else applicant.lease.name}
    elif right.feature is Feature.HISTORY:
        asked["namespace"] = applicant.lease.namespace
    return await kube.may(client, applicant.account, asked)


async def preflight(
    client: kube.Client,
    applicant: Applicant,
    configuration: Document | None,
    scheduler_names: Collection[str],
    plugins_dir: Path | None = None,
) -> Report:
    """Runs all the checks. A `KubeError` means that the set-up is wrong.

    Without a configuration or scheduler names, those of Volcano's scheduler are taken.
    """
    report = Report()
    survey = Survey(client, report)

    deployments = await find_deployments(survey)
    for deployment in deployments:
        report.notes += deployment.notes()
        for loss in deployment.losses():
            report.add(Area.CONFIGURATION, f"Deployment {deployment.metadata.key}", loss)

    features, knows_network, configurations = set(applicant.features), [], []
    documents = [configuration] if configuration else await find_configurations(survey, deployments)
    sharings: list[CardSharing | None] = []
    for document in documents:
        checked = check_configuration(document, report, plugins_dir)
        knows_network.append(checked is not None and Policy(checked.tiers).network is not None)
        sharings.append(Policy(checked.tiers).card_sharing() if checked else None)
        if checked:
            configurations.append(checked)
        if checked and checked.metrics.source is Source.METRICS_API:
            features.add(Feature.NODE_LOAD)

    names = scheduler_names or [name for each in deployments for name in each.scheduler_names] or [SCHEDULER_NAME]
    objects = [each for kind in KINDS for each in await survey.list(kind, is_optional=kind.api.is_optional)]
    workloads = [each for kind in WORKLOAD_KINDS for each in await survey.list(kind, is_optional=True)]
    sharing, has_network = sharings[0] if sharings and all(sharings) else None, min(knows_network, default=False)
    check_workloads(objects, workloads, frozenset(names), report, knows_network=has_network, sharing=sharing)
    for configured in configurations:
        check_queues(objects, configured, report)

    await check_webhooks(survey)
    check_devices(objects, report)
    if ResourceClaim.api in survey.absent:
        report.notes.append(f"the cluster does not serve {ResourceClaim.api.api_version}, so no claim is allocated")

    in_use = api_groups_in_use(objects, names)
    applicant = applicant._replace(features=features, needs_devices=has_device_classes(objects), groups_in_use=in_use)
    await check_rights(client, applicant, report)
    return report


def check_configuration(document: Document, report: Report, plugins_dir: Path | None = None) -> Configuration | None:
    """Reports what Lahar would refuse or skip in a configuration, and returns it if it loads."""
    try:
        loaded = catalog.load(document.content, plugins_dir)
    except ConfigurationError as error:
        report.add(Area.CONFIGURATION, document.origin, f"`lahar run` would refuse it: {error}")
        return None
    report.notes.append(f"checked the configuration in {document.origin}")
    for warning in loaded.warnings:
        if warning in loaded.hazards:
            report.add(Area.CONFIGURATION, document.origin, f"`lahar run` would refuse it: {warning}")
        elif _LOSS.match(warning):
            report.add(Area.CONFIGURATION, document.origin, warning)
        else:
            report.notes.append(f"{document.origin}: {warning}")
    return loaded.configuration
