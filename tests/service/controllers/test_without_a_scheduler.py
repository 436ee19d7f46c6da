"""The controllers run on an object cache alone."""

import asyncio

from lahar import kube
from lahar.objects import Pod, PodGroup, Queue
from lahar.objects.volcano import GROUP_ANNOTATION
from lahar.runtime.events import Events
from lahar.runtime.tasks import race
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import ObjectCache
from lahar.service.controllers import Controllers
from lahar.service.settings import ControllerName
from testbed.builders import pod
from testbed.waiting import eventually
from tests.service.controllers.scenes import wait_states


async def test_pods_get_groups_and_queues_open_in_a_process_that_schedules_nothing(control_plane, admin):
    def has_group(name):
        group = admin.get("Pod", name)["metadata"].get("annotations", {}).get(GROUP_ANNOTATION)
        return group and admin.get("PodGroup", group)

    def check():
        wait_states(admin, root="Open", default="Open")
        admin.create(pod("late"))
        eventually(lambda: has_group("early") and has_group("late"), "a group for each pod")

    admin.create(pod("early"))
    async with kube.connect(control_plane.kubeconfig) as client:
        cache, events = ObjectCache(client, (Pod, PodGroup, Queue)), Events(client, WorkQueue(workers=1))
        controllers = Controllers(
            client, cache, events, enabled=set(ControllerName), scheduler_names=["volcano"], default_queue="default"
        )

        async def control():
            await cache.is_synced.wait()
            await controllers.run()

        await race(cache.run(cache.apply), control(), asyncio.to_thread(check))
