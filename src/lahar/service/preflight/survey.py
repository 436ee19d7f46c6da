"""Reads the cluster. What cannot be read is a finding, since silence would pass for good news."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

from lahar import kube
from lahar.kube.listing import pages
from lahar.manifests.workloads import api_group
from lahar.objects import Api, Metadata, Object, Unreadable
from lahar.objects.podgroups import OTHER_GROUP_KINDS
from lahar.report.preflight import Area, Report

T = TypeVar("T", bound=Object)


class Survey:
    """A reader that adds its failures to the report, and goes on."""

    def __init__(self, client: kube.Client, report: Report) -> None:
        self.report = report
        self.absent: set[Api] = set()
        """The cluster does not know these optional kinds."""
        self._client = client

    async def list(self, kind: type[T], *, is_optional: bool = False, only: Callable[[T], object] = bool) -> list[T]:
        """Returns the objects that pass `only`. It is no finding if the cluster does not know an optional kind."""
        found: dict[str, T] = {}
        with self._excusing(kind.api, is_optional=is_optional):
            async for page in pages(self._client, kind):
                for each in page.objects:
                    if isinstance(each, Unreadable):
                        self.report.add(Area.UNREADABLE, f"{kind.api.kind} {each.metadata.key}", each.problem)
                    elif isinstance(each, kind) and only(each):
                        found[each.metadata.key] = each
        return [*found.values()]

    async def get(self, kind: type[T], metadata: Metadata) -> T | None:
        with self._excusing(kind.api):
            return await kube.get(self._client, kind.api, metadata, kind)
        return None

    @contextmanager
    def _excusing(self, api: Api, *, is_optional: bool = False) -> Iterator[None]:
        try:
            yield
        except kube.ApiError as error:
            subject = qualified(api.plural, api_group(api.api_version))
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise
            if error.status == HTTPStatus.FORBIDDEN and any(api == kind.api for kind in OTHER_GROUP_KINDS):
                self.report.notes.append(f"{subject} are not checked: {error}")
            elif error.status != HTTPStatus.NOT_FOUND:
                self.report.add(Area.UNCHECKED, subject, str(error))
            elif is_optional:
                self.absent.add(api)
            else:
                self.report.add(Area.CRD, subject, error.message)


def qualified(resource: str, group: str) -> str:
    """Names a resource as kubectl does: `queues.scheduling.volcano.sh/status`."""
    name, slash, part = resource.partition("/")
    return f"{name}.{group}".rstrip(".") + slash + part
