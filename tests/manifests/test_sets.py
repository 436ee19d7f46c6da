"""JobSets and LeaderWorkerSets as gangs, and the annotations that a workload shares with its template."""

import json
from collections import Counter

import pytest

from lahar.manifests import InputError
from testbed.builders import GPU, group, node
from tests.commands import dump, printed
from tests.manifests import workloads
from tests.other_gangs import (
    MIN_MEMBER,
    OPT_OUT,
    QUEUE,
    jobset,
    jobset_pod,
    leader_worker_set,
    replica_pod,
    replicated_job,
    template,
)

LEAD, WORK = replicated_job("lead", 1, template(2)), replicated_job("work", 3, replicas=2)
AFTER_LEAD = {"dependsOn": [{"name": "lead", "status": "Ready"}]}
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}


def gangs(found):
    """Returns the minimum and the number of pods of each group that has pods."""
    pods = Counter(pod.metadata.annotations.get("scheduling.k8s.io/group-name") for pod in found.pods.values())
    return sorted((found.groups[name].spec.min_member, count) for name, count in pods.items() if name)


def test_a_jobset_is_one_gang_with_the_queue_of_any_template(completed):
    found = completed(jobset(LEAD, replicated_job("work", 3, template(1, {QUEUE: "red"}), replicas=2)))
    [spec] = (each.spec for each in found.groups.values())
    assert (gangs(found), spec.min_resources[GPU], spec.queue, found.warnings) == ([(7, 7)], 8, "red", [])


@pytest.mark.parametrize(
    ("written", "expected", "note"),
    [
        (jobset(LEAD, WORK, startupPolicy={"startupPolicyOrder": "InOrder"}), [(1, 1)], "job work: not planned"),
        (jobset(LEAD, WORK | AFTER_LEAD, annotations={MIN_MEMBER: "5"}), [(1, 1)], "dependsOn"),
        (jobset(LEAD, WORK, annotations=EXCLUSIVE), [(3, 3)], "all but the first pod"),
        (jobset(WORK, annotations=EXCLUSIVE | {"alpha.jobset.sigs.k8s.io/node-selector": "true"}), [(6, 6)], ""),
        (jobset(LEAD, WORK, annotations={MIN_MEMBER: "5"}), [(5, 7)], ""),
        (jobset(replicated_job("work", 3, None, {"annotations": {MIN_MEMBER: "2"}}, replicas=2)), [(4, 6)], ""),
        (jobset(LEAD, WORK, annotations=OPT_OUT), [(1, 1), (1, 3), (1, 3)], ""),
        (jobset(LEAD, replicated_job("work", 3, template(1, OPT_OUT))), [(1, 1), (1, 3)], ""),
        (jobset(replicated_job("lead", 1, template(schedulerName="other")), WORK), [(6, 6)], "scheduler is other"),
        (jobset(LEAD, suspend=True), [], "no pods to plan"),
        (leader_worker_set(2, 3), [(3, 3), (3, 3)], ""),
        (leader_worker_set(2, 3, startupPolicy="LeaderReady"), [(1, 1), (1, 1)], "LeaderReady"),
        (
            leader_worker_set(1, 3, annotations={"leaderworkerset.sigs.k8s.io/exclusive-topology": "r"}),
            [(1, 1)],
            "excl",
        ),
        (leader_worker_set(2, 3, annotations=OPT_OUT), [(1, 2), (1, 2), (1, 2)], ""),
    ],
)
def test_a_minimum_counts_only_the_pods_that_are_created_together(completed, written, expected, note):
    found = completed(written)
    assert gangs(found) == expected
    assert any(note in each for each in found.warnings) if note else not found.warnings


def test_a_set_that_opts_out_still_gives_its_queue(completed):
    found = completed(jobset(LEAD, WORK, annotations=OPT_OUT | {QUEUE: "red"}))
    assert [each.spec.queue for each in found.groups.values()] == ["red"] * 3


def test_pods_that_come_later_are_a_gang_of_their_own(completed):
    staged = jobset(LEAD, replicated_job("work", 3) | AFTER_LEAD, meta=workloads.SUBMITTED)
    pods = [jobset_pod("set", "lead", 0, on="a"), *(jobset_pod("set", "work", index) for index in range(3))]
    assert gangs(completed(staged, *pods)) == [(1, 1), (3, 3)]
    waiting = leader_worker_set(1, 4, startupPolicy="LeaderReady")
    assert gangs(completed(waiting, *(replica_pod("serve", 0, worker) for worker in range(3)))) == [(1, 1), (3, 2)]


def test_a_jobset_that_began_with_a_group_for_each_job_goes_on_so(completed):
    running = [group("podgroup-set-lead"), jobset_pod("set", "lead", 0, "podgroup-set-lead", on="a")]
    found = completed(jobset(LEAD, WORK, meta=workloads.SUBMITTED), *running, jobset_pod("set", "work", 0))
    assert (gangs(found), set(found.groups)) == ([(1, 1), (1, 1)], {"podgroup-set-lead", "podgroup-set-work"})


def test_a_dump_with_a_jobset_and_its_jobs_gets_their_pods_once(completed):
    meta = workloads.SUBMITTED | workloads.owned_by("jobset.x-k8s.io/v1alpha2", "JobSet", "set")
    job = workloads.workload("Job", "set-lead-0", meta=meta | {"uid": "u2"})
    assert gangs(completed(jobset(LEAD, WORK, meta=workloads.SUBMITTED), job)) == [(7, 7)]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (jobset(LEAD, LEAD), "two replicatedJobs are called lead"),
        (jobset(WORK | AFTER_LEAD), "work depends on lead, which is not among"),
        (jobset(replicated_job("work", 2**31 - 1, replicas=2**31 - 1)), "more than the limit"),
        (leader_worker_set(2**31 - 1, 2**31 - 1), "more than the limit"),
        (leader_worker_set(1, 0), "spec.leaderWorkerTemplate.size"),
    ],
)
def test_a_bad_set_is_an_error_that_names_the_cause(completed, written, message):
    with pytest.raises(InputError, match=message):
        completed(written)


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
@pytest.mark.parametrize("on_template", [(), (QUEUE,), (MIN_MEMBER,), (QUEUE, MIN_MEMBER)])
def test_a_queue_and_a_minimum_work_on_a_workload_and_on_its_template_alike(completed, kind, on_template):
    own = {QUEUE: "red", MIN_MEMBER: "3"}
    pods = workloads.template(annotations={key: own.pop(key) for key in on_template}, cpu=1)
    [made] = completed(workloads.workload(kind, annotations=own, template=pods)).groups.values()
    assert (made.spec.queue, made.spec.min_member) == ("red", 3)


def test_exclusive_jobs_get_a_domain_each_and_explain_finds_the_set():
    nodes = [node(name, gpu=8, labels={"rack": name}) for name in "ab"]
    given = dump(nodes, jobset(WORK, annotations=EXCLUSIVE))
    assert {each["node"] for each in json.loads(printed("plan", "-", "-o", "json", given=given))["binds"]} == {"a", "b"}
    assert "it starts now" in printed("explain", "jobset/set", "-", given=given)


def test_a_leader_that_names_a_group_is_not_in_the_minimum_of_its_workers(completed):
    leader = template(1, {"scheduling.k8s.io/group-name": "own"})
    assert gangs(completed(leader_worker_set(1, 3, leader=leader), group("own"))) == [(1, 1), (2, 2)]


def test_what_a_set_copies_into_its_jobs_and_groups_counts_towards_the_size_limit(completed):
    large = {f"volcano.sh/{number}": "x" * 1000 for number in range(200)}
    for written in (
        jobset(replicated_job("work", 1, None, {"annotations": large}, replicas=5000)),
        jobset(replicated_job("work", 1, replicas=5000), annotations=large | OPT_OUT),
        leader_worker_set(5000, 1, annotations=large),
    ):
        with pytest.raises(InputError, match="more than the limit"):
            completed(written)
