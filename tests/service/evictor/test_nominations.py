import pytest

from lahar import kube
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import Placement, PodRef
from lahar.service.evictor.checkpoints import Nominations
from testbed.builders import pod


async def test_a_later_pod_of_the_preemptor_s_name_is_not_nominated_and_justifies_no_eviction(control_plane, admin):
    earlier = PodRef("default", "p", uid="00000000-0000-0000-0000-000000000000")
    [later] = admin.create(pod("p"))
    async with kube.connect(control_plane.kubeconfig) as client:
        nominations = Nominations(client, WorkQueue(workers=1), priority_of=lambda key: 0)
        nominations.decide([Placement(earlier, "n")])
        with pytest.raises(kube.KubeError, match="cannot nominate its preemptor default/p"):
            await nominations.confirm([earlier.metadata])
    assert admin.get("Pod", "p") == later
