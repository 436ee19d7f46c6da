"""Annotates the PodGroup of a job, whichever kind that is."""

from collections.abc import Mapping
from http import HTTPStatus

from lahar import kube
from lahar.objects.podgroups import group_behind


async def annotate_group(client: kube.Client, job_key: str, annotations: Mapping[str, str | None]) -> bool:
    """Writes the annotations, and removes those that are None. Returns whether the group was there."""
    kind, group = group_behind(job_key)
    for api in kind.api.versions:
        try:
            await kube.patch(client, api, group, {"metadata": {"annotations": annotations}})
        except kube.KubeError as error:
            if not kube.has_status(error, HTTPStatus.NOT_FOUND):
                raise
        else:
            return True
    return False
