"""When a group that has started may become a gang."""

import json

import pytest
from msgspec.structs import replace

from lahar.manifests.leader_worker_set import LeaderWorkerSet
from lahar.manifests.sets import SetGroups
from lahar.objects import Metadata, Pod, decode
from lahar.objects.owners import Owner
from lahar.service.controllers.group_fields import Draft
from tests.other_gangs import MIN_MEMBER, jobset_pod, leader_worker_set, replica_pod


def read(manifest, kind):
    return decode(json.dumps(manifest).encode(), kind)


def of_job(on_job=None, on_template=None):
    pod = read(jobset_pod("set", "work", 0, annotations=on_template, cpu=1), Pod)
    return Draft.of_owner(pod, Owner(Metadata(annotations=on_job or {})), "default")


def of_leader(policy):
    workload = read(leader_worker_set(1, 3, startupPolicy=policy), LeaderWorkerSet)
    pod = read(replica_pod("serve", 0, 0), Pod)
    asked = SetGroups(workload).group_for(pod, "", is_split=False)
    return Draft(pod, asked, workload.metadata, "default", is_of_set=True)


def stored(draft, fields):
    key = "lahar.sh/workload-digests"
    return replace(draft.group, metadata=Metadata(annotations={key: fields[f"annotations.{key}"]}))


@pytest.mark.parametrize(
    ("old", "new", "while_started"),
    [
        (of_job(), of_job(on_job={MIN_MEMBER: "3"}), 3),
        (of_job(), of_job(on_template={MIN_MEMBER: "3"}), 1),
        (of_leader("LeaderReady"), of_leader("LeaderCreated"), 1),
    ],
)
def test_pods_that_started_singly_are_not_made_a_broken_gang(old, new, while_started):
    fields, _ = new.revise(stored(old, old.new_fields()), has_started=True)
    assert (fields["spec.minMember"], fields["spec.minResources"]["pods"]) == (while_started, str(while_started))
    if while_started == 1:
        fields, postponed = new.revise(stored(old, fields), has_started=False)
        assert (fields["spec.minMember"], fields["spec.minResources"]["pods"], postponed) == (3, "3", [])
