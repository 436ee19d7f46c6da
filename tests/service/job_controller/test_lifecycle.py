"""The phases of a Volcano Job, and its policies."""

import random
from collections import Counter

import pytest

from lahar.service.job_controller import children, memory
from tests.scheduler.churn import seeds
from tests.service.job_controller.scenes import Run, ended, on, read, running, task

DISRUPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


def test_a_job_gets_no_pods_until_its_group_is_admitted_and_keeps_its_counts_when_it_has_completed():
    run = Run(task("a", 2))
    run.pods, run.group_phase = {}, "Pending"
    assert (run.settle(), run.pods) == ("Pending", {})
    run.group_phase = "Inqueue"
    run.settle()
    assert (run.start("a-0"), run.start("a-1")) == ("Pending", "Running")
    run.end(0, "a-0", "a-1")
    assert run.settle(after=90) == "Completed"
    run.pods.clear()
    run.settle()
    status = run.status
    assert (status.succeeded, status.task_status_count["a"].phase) == (2, {"Succeeded": 2})
    assert ([each.status for each in status.conditions], status.running_duration) == (run.phases, "1m30s")


@pytest.mark.parametrize(
    ("spec", "failing", "phase"),
    [
        ({}, ["b-0"], "Failed"),
        ({"minAvailable": 2}, ["b-0"], "Completed"),
        ({"minAvailable": 2}, ["a-0"], "Failed"),
        ({"minAvailable": 1}, ["a-0"], "Completed"),
        ({"minAvailable": 1, "minSuccess": 3}, ["b-0"], "Failed"),
    ],
)
def test_when_every_pod_has_ended_the_minimums_decide(spec, failing, phase):
    run = running(task("a"), task("b", 2, minAvailable=1 if spec else 2), **spec)
    run.end(0, *run.pods)
    run.end(1, *failing)
    assert (run.settle(), len(run.pods)) == (phase, 3)


def test_min_success_completes_the_job_and_kills_the_rest():
    run = running(task("a", 3), minSuccess=1)
    run.end(0, "a-1")
    assert (run.settle(), run.leaving) == ("Completed", {"a-0", "a-2"})


@pytest.mark.parametrize(
    ("action", "phases"),
    [
        ("AbortJob", ["Aborting", "Aborted"]),
        ("TerminateJob", ["Terminating", "Terminated"]),
        ("CompleteJob", ["Completing", "Completed"]),
    ],
)
def test_an_ending_kills_what_runs_and_keeps_what_has_ended(action, phases):
    run = running(task("a", 3), policies=[on("PodFailed", action)])
    run.end(7, "a-0")
    run.settle()
    assert (run.status.terminating, run.status.failed) == (2, 1)
    run.let_go()
    assert (run.phases, list(run.pods)) == (phases, ["a-0"])
    assert run.status.state.message == f"{action}, because pod job-a-0 failed with exit code 7"


@pytest.mark.parametrize(
    ("action", "again"),
    [
        ("RestartPod", ["b-2"]),
        ("RestartPartition", ["b-2", "b-3"]),
        ("RestartTask", ["b-0", "b-1", "b-2", "b-3"]),
        ("RestartJob", ["a-0", "b-0", "b-1", "b-2", "b-3"]),
    ],
)
def test_a_restart_replaces_its_scope_and_its_own_deletions_are_no_evictions(action, again):
    parts = {"totalPartitions": 2, "partitionSize": 2}
    policies = [{"exitCode": 3, "action": action}, on("PodEvicted", "TerminateJob")]
    run = running(task("a"), task("b", 4, partitionPolicy=parts), policies=policies)
    run.end(3, "b-2")
    run.settle()
    run.let_go()
    run.start()
    assert (run.phases, sorted(run.created)) == (["Restarting", "Pending", "Running"], again)
    assert (run.status.retry_count, run.status.version) == (1, action == "RestartJob")


def test_the_last_retry_fails_the_job_and_keeps_the_failed_pod():
    run = running(task("a", 2), policies=[on("PodFailed", "RestartJob")], maxRetry=2)
    for _ in range(2):
        run.start()
        run.end(1, "a-0")
        run.settle()
        run.let_go()
    assert (run.phase, run.status.retry_count, list(run.pods)) == ("Failed", 2, ["a-0"])


def deleted_and_failed(run):
    run.evict("a-0")
    run.end(137, "a-0")


def deleted_and_succeeded(run):
    run.evict("a-0")
    run.end(0, "a-0")


def evicted_by_its_kubelet(run):
    run.pods["a-0"]["status"] = ended(137, **DISRUPTED)


def gone_and_its_peer_failed_of_that(run):
    del run.pods["a-0"]
    run.end(1, "a-1")


@pytest.mark.parametrize(
    "evict", [deleted_and_failed, deleted_and_succeeded, evicted_by_its_kubelet, gone_and_its_peer_failed_of_that]
)
def test_an_eviction_is_no_failure_and_uses_no_retry(evict):
    policies = [on("PodFailed", "TerminateJob"), on("PodEvicted", "RestartJob")]
    run = running(task("a", 2), policies=policies, maxRetry=1)
    for _ in range(3):
        evict(run)
        assert run.settle() in ("Restarting", "Pending")
        run.let_go()
        assert run.start() == "Running"
    assert (run.status.retry_count, run.status.version) == (0, 3)


def test_without_a_policy_an_evicted_pod_comes_back_and_a_failed_one_stays():
    run = running(task("a", 3))
    evicted_by_its_kubelet(run)
    run.end(1, "a-1")
    run.settle()
    assert (run.created, run.status.failed) == (["a-0"], 1)


def test_a_pod_that_has_succeeded_does_not_run_again_when_it_is_deleted():
    run = running(task("a", 2), policies=[on("*", "RestartJob")])
    run.end(0, "a-0")
    run.settle()
    del run.pods["a-0"]
    assert (run.settle(), run.created) == ("Running", [])
    run.end(0, "a-1")
    assert run.settle() == "Completed"


def test_the_gang_no_longer_counts_a_pod_that_has_succeeded_and_gone():
    run = running(task("a", 4, partitionPolicy={"totalPartitions": 2, "partitionSize": 2}), task("b"))
    run.end(0, "a-0")
    run.settle()
    assert not run.last.done
    del run.pods["a-0"]
    run.settle()
    spec = children.wanted_group(read(run.manifest), lambda _: 0, run.last.done).spec
    assert (spec.min_member, spec.min_task_member, spec.min_resources["cpu"]) == (4, {"a": 3, "b": 1}, 4000)
    assert spec.sub_group_policy[0].sub_group_size == 1


@pytest.mark.parametrize(("action", "phase"), [("CompleteJob", "Completed"), ("AbortJob", "Pending")])
def test_a_completed_task_has_its_policy_once_although_the_job_is_suspended(action, phase):
    run = running(task("master", policies=[on("TaskCompleted", action)]), task("worker"))
    run.end(0, "master-0")
    if action == "CompleteJob":
        run.command("AbortJob")
    run.settle()
    assert run.let_go() == "Aborted"
    run.command("ResumeJob")
    assert run.settle() == phase


def test_to_apply_the_manifest_again_keeps_the_minimums_and_the_claim_that_volcano_named():
    volume = {"mountPath": "/data", "volumeClaim": {}}
    run = running(task("a", 2), volumes=[volume | {"volumeClaimName": "job-pvc-byvolcano000"}])
    run.manifest["spec"] = {"tasks": [task("a", 5)], "volumes": [volume]}
    job = read(run.manifest)
    assert (job.minimum, job.tasks["a"].minimum) == (2, 2)
    assert (job.spec["volumes"][0]["volumeClaimName"], children.new_claims(job)) == ("job-pvc-byvolcano000", [])


def test_a_job_that_volcano_left_at_its_last_retry_fails():
    run = running(task("a"))
    run.manifest["status"] = {"state": {"phase": "Restarting"}, "retryCount": 3}
    assert (run.settle(), run.created) == ("Failed", [])


def test_a_tasks_policy_goes_before_the_jobs_and_a_failure_gets_its_policy_although_every_pod_has_ended():
    run = running(task("a", policies=[on("PodFailed", "RestartPod")]), policies=[on("PodFailed", "AbortJob")])
    run.end(1, "a-0")
    assert (run.settle(after=3600), run.created) == ("Pending", ["a-0"])


def test_work_that_is_done_is_not_restarted_for_what_happened_to_the_others_afterwards():
    master = task("master", policies=[on("TaskCompleted", "CompleteJob")])
    run = running(master, task("worker", 2), policies=[on("*", "RestartJob")])
    run.end(0, "master-0")
    run.end(1, "worker-0")
    del run.pods["worker-1"]
    assert run.settle() == "Completed"


@pytest.mark.parametrize(("comes_back", "phase"), [(False, "Terminating"), (True, "Running")])
def test_the_timeout_of_an_eviction_is_called_off_when_the_pod_runs_again(comes_back, phase):
    run = running(task("a", 2), policies=[on("PodEvicted", "TerminateJob", timeout="5m")])
    del run.pods["a-0"]
    run.settle()
    assert (run.created, run.last.wake_at) == (["a-0"], run.now + 300)
    if comes_back:
        run.start()
    assert run.settle(after=300) == phase


def test_pod_pending_needs_a_timeout_which_counts_from_the_pods_creation_and_spares_pods_that_run():
    assert Run(task("a"), policies=[on("PodPending", "AbortJob")]).settle(after=9999) == "Pending"
    policies = [on("PodPending", "AbortJob", timeout="1m")]
    assert running(task("a"), policies=policies).settle(after=9999) == "Running"
    run = Run(task("a"), policies=policies)
    assert (run.settle(after=59), run.settle(after=1)) == ("Pending", "Aborted")


def test_restarts_of_containers_add_up_to_task_failed():
    run = running(task("a", 2, maxRetry=3), policies=[on("TaskFailed", "AbortJob")])
    for name, phase in (("a-0", "Running"), ("a-1", "Aborting")):
        run.pods[name]["status"]["containerStatuses"] = [{"restartCount": 2}]
        assert run.settle() == phase


def test_a_gang_that_cannot_be_made_whole_restarts_once_however_late_its_group_changes():
    run = running(task("a", 2), policies=[on("Unknown", "RestartJob")])
    del run.pods["a-0"]
    run.group_phase = "Unknown"
    run.settle()
    run.let_go()
    assert (run.phase, run.status.version, run.status.retry_count) == ("Pending", 1, 0)


def test_to_suspend_and_resume_uses_no_retry_and_repeats_no_work_that_is_done():
    run = running(task("a", 3), policies=[on("PodEvicted", "TerminateJob")], maxRetry=1)
    run.end(0, "a-0")
    run.end(1, "a-1")
    for _ in range(3):
        run.command("AbortJob")
        run.settle()
        assert run.let_go() == "Aborted"
        run.command("ResumeJob")
        run.settle()
        assert run.start() == "Running"
    assert (Counter(run.created), run.status.retry_count) == ({"a-1": 3, "a-2": 3}, 0)


def test_an_abort_during_a_restart_is_heeded_and_a_command_that_cannot_be_deleted_counts_once():
    run = running(task("a", 2))
    run.command("RestartJob")
    for _ in range(3):
        run.step(does=lambda: False)
    assert (run.phase, run.status.version) == ("Restarting", 1)
    run.command("AbortJob")
    run.settle()
    assert (run.let_go(), run.commands) == ("Aborted", [])


@pytest.mark.parametrize(("iteration", "after_one"), [("all", []), ("any", ["c-0"])])
def test_a_task_waits_for_those_that_it_depends_on(iteration, after_one):
    run = Run(task("a"), task("b"), task("c", dependsOn={"name": ["a", "b"], "iteration": iteration}))
    run.start("a-0")
    assert run.created == ["a-0", "b-0", *after_one]
    run.start("b-0")
    assert run.start() == "Running"


def test_a_job_fails_when_what_a_task_depends_on_has_failed():
    run = Run(task("a"), task("b", minAvailable=0, dependsOn={"name": ["a"]}), minAvailable=0)
    run.end(1, "a-0")
    assert run.settle() == "Failed"


def test_scaling_leaves_the_minimums_and_is_no_eviction():
    run = running(task("a", 2), policies=[on("PodEvicted", "AbortJob")])
    run.manifest["spec"]["tasks"][0]["replicas"] = 4
    assert (run.settle(), run.status.min_available, run.created) == ("Running", 2, ["a-2", "a-3"])
    run.start()
    for replicas in (2, 3):
        run.manifest["spec"]["tasks"][0]["replicas"] = replicas
        assert (run.settle(), run.leaving) == ("Running", {"a-2", "a-3"})
    assert (run.let_go(), sorted(run.pods)) == ("Running", ["a-0", "a-1", "a-2"])


@pytest.mark.parametrize("stored", [None, "{", '{"version":2}', '{"version":1,"asOf":[7,7],"active":{"a":[[0,9]]}}'])
def test_a_job_that_volcano_has_run_is_adopted_as_it_stands(stored):
    run = running(task("a", 3), policies=[on("PodEvicted", "AbortJob")])
    run.manifest["status"]["controlledResources"] = {memory.KEY: stored} if stored else {}
    run.pods["a-1"]["metadata"]["annotations"]["volcano.sh/controller-out-of-sync"] = "true"
    del run.pods["a-2"]
    run.settle()
    run.let_go()
    assert (run.start(), sorted(run.created)) == ("Running", ["a-1", "a-2"])


def test_format_1_of_the_memory_is_read():
    run = Run(task("a", 3), policies=[on("PodEvicted", "AbortJob", timeout="1m")])
    stored = '{"version":1,"asOf":[0,0],"active":{"a":[[2,2]]},"succeeded":{"a":[[0,0]]},"evicted":{"5":{"a":[[1,1]]}}}'
    run.manifest["status"]["controlledResources"] = {memory.KEY: stored}
    del run.pods["a-0"]
    assert (run.settle(), run.status.succeeded) == ("Aborted", 1)


@seeds
def test_whatever_happens_and_wherever_it_crashes_only_failures_use_retries_and_the_job_can_end(seed):
    dice = random.Random(seed)
    restarts = ["RestartJob", "RestartTask", "RestartPod", "RestartPartition"]
    policies = [on("PodFailed", dice.choice(restarts)), on("PodEvicted", dice.choice(restarts))]
    policies[1] |= dice.choice([{}, {"timeout": "20s"}])
    parts = {"totalPartitions": 2, "partitionSize": 2}
    tasks = [task("a", 2), task("b", 4, partitionPolicy=parts), task("c", dependsOn={"name": ["a"]})]
    run, failures = Run(*tasks, policies=policies, maxRetry=99, minAvailable=dice.choice([2, 7])), 0
    for _ in range(150):
        run.now += dice.choice([0, 1, 10])
        name = dice.choice(list(run.pods)) if run.pods else None
        phase, happening = name and run.pods[name]["status"]["phase"], dice.random()
        if name in run.leaving:
            del run.pods[name]
        elif phase == "Pending":
            run.pods[name]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        elif phase == "Running" and happening < 0.15:
            run.end(1, name)
            failures += 1
        elif phase == "Running" and happening < 0.3:
            run.evict(name)
        if dice.random() < 0.05:
            run.command("ResumeJob" if run.phase in ("Aborting", "Aborted") else "AbortJob")
        if dice.random() < 0.7:
            run.step(does=lambda: dice.random() < 0.8)
        assert run.status.retry_count <= failures
        assert run.phase in ("Pending", "Running", "Restarting", "Aborting", "Aborted")
    run.settle()
    run.command("ResumeJob")
    for _ in range(6):
        run.let_go()
        run.start()
        run.end(0, *(name for name, pod in run.pods.items() if pod["status"]["phase"] == "Running"))
    assert (run.settle(), run.status.succeeded) == ("Completed", 7)
