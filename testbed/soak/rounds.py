"""Plays some scenes on a live cluster, through a proxy that fails at random, and clears them away."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from testbed.admin import Admin
from testbed.audit import Auditor
from testbed.builders import SCHEDULING
from testbed.devices import RESOURCE
from testbed.proxy import Answer, Delay, Drop, LoseAnswer, Proxy
from testbed.soak.scene import Scene
from testbed.soak.together import VOLCANO_JOB
from testbed.waiting import eventually

_FAULTS = (Answer(429), Answer(500), Drop(), LoseAnswer(), Delay(0.2))
_REQUESTS = (
    *("/binding", "PATCH .*/pods/", "PATCH .*/podgroups/", "DELETE", "/events", "/resourceclaims/", "watch=true"),
    *("POST .*/pods$", "POST .*/podgroups", "/jobs/", "/jobsets/", "/configmaps", "/eviction"),
)
_SCENES_IN_A_ROUND = 3
_FAULTS_IN_A_ROUND = 8
_ROUNDS_BETWEEN_DROPPED_WATCHES = 10


def play(number: int, admin: Admin, proxy: Proxy, audit: Auditor) -> int:
    """Returns how many pods it made. An audit that fails raises an `AssertionError`."""
    scenes, dice = [Scene(number * _SCENES_IN_A_ROUND + i) for i in range(_SCENES_IN_A_ROUND)], random.Random(number)
    proxy.heal()
    proxy.requests.clear()
    proxy.inject(Answer(422), "/refused-0/binding")
    for _ in range(_FAULTS_IN_A_ROUND):
        inject_fault(proxy, dice)
    if number % _ROUNDS_BETWEEN_DROPPED_WATCHES == 0:
        proxy.drop_watches()

    with ThreadPoolExecutor(len(scenes)) as threads:
        list(threads.map(partial(_act_out, admin), scenes))
        audit.check(may_wait={"refused"})
        list(threads.map(partial(_clear, admin), scenes))
    return sum(each["kind"] == "Pod" for scene in scenes for each in scene.residents + scene.preemptor + scene.others)


def inject_fault(proxy: Proxy, dice: random.Random) -> None:
    proxy.inject(dice.choice(_FAULTS), dice.choice(_REQUESTS))


def _act_out(admin: Admin, scene: Scene) -> None:
    admin.create(*scene.setting, *scene.residents)
    eventually(lambda: _all_bound(admin, scene, scene.residents), f"the residents of {scene.name} to start")
    admin.create(*scene.preemptor, *scene.others)
    for each in random.Random(scene.name).sample(scene.shaken, len(scene.shaken)):
        admin.delete(each["kind"], each["metadata"]["name"], scene.name, force=True)
        admin.create(each)
    eventually(lambda: _all_bound(admin, scene, scene.preemptor), f"the preemptor of {scene.name} to start")
    eventually(lambda: _all_bound(admin, scene, scene.claiming), f"the pods with claims of {scene.name} to start")
    _restart_volcano_job(admin, scene)
    results = [claim["status"]["allocation"]["devices"]["results"] for claim in admin.list("ResourceClaim", scene.name)]
    assert len({result["device"] for [result] in results}) == len(results), f"{scene.name} has a device in two claims"


def _restart_volcano_job(admin: Admin, scene: Scene) -> None:
    def runs_as(version: int) -> bool:
        status = admin.get(VOLCANO_JOB, "volcano", scene.name).get("status", {})
        return (status.get("running"), status.get("version", 0)) == (2, version)

    admin.create(scene.volcano_job)
    eventually(partial(runs_as, 0), f"the Volcano Job of {scene.name} to start")
    admin.delete("Pod", f"volcano-{scene.name}-0", scene.name)
    eventually(partial(runs_as, 1), f"the Volcano Job of {scene.name} to be restarted")


def _all_bound(admin: Admin, scene: Scene, manifests: list[dict]) -> bool:
    bound = {pod["metadata"]["name"] for pod in admin.list("Pod", scene.name) if "nodeName" in pod["spec"]}
    return bound >= {each["metadata"]["name"] for each in manifests if each["kind"] == "Pod"}


def _clear(admin: Admin, scene: Scene) -> None:
    """Deletes a scene's objects itself, as no controller runs to empty the namespace or to let it go."""
    namespace, *rest = scene.setting
    admin.delete(VOLCANO_JOB, "volcano", scene.name)
    for root, plural in (("api/v1", "pods"), (f"apis/{SCHEDULING}", "podgroups")):
        admin.request("DELETE", f"/{root}/namespaces/{scene.name}/{plural}", {"gracePeriodSeconds": 0})
    for plural in ("resourceclaims", "resourceclaimtemplates"):
        admin.request("DELETE", f"/apis/{RESOURCE}/namespaces/{scene.name}/{plural}")
    eventually(lambda: not admin.list("ResourceClaim", scene.name), f"the claims of {scene.name} to be freed")
    for each in rest:
        admin.delete(each["kind"], each["metadata"]["name"], scene.name)
    admin.delete("Namespace", scene.name)
    admin.request("PUT", f"/api/v1/namespaces/{scene.name}/finalize", namespace)
