"""An upgrade of the chart that stops the agents from acting lifts the taints that they have left."""

import pytest
import yaml

from testbed import builders
from testbed.control_plane import control_plane
from testbed.helm import CHART, NAMESPACE, helm

ACTING, DRY, OFF = "agent.enabled=true,agent.dryRun=false", "agent.enabled=true", "agent.enabled=false"


@pytest.mark.slow
def test_the_job_that_lifts_taints_runs_just_when_the_agents_stop_acting(tmp_path):
    with control_plane(tmp_path, []) as plane:
        plane.admin.create(builders.namespace(NAMESPACE))
        cluster = f"--kubeconfig={plane.kubeconfig}"

        def jobs_after(values):
            """No kubelet would run the Job here, so helm only records it."""
            helm("upgrade", "--install", "--no-hooks", "lahar", CHART, cluster, f"--set={values}")
            hooks = filter(None, yaml.safe_load_all(helm("get", "hooks", "lahar", cluster)))
            return [each["metadata"]["annotations"]["helm.sh/hook"] for each in hooks if each["kind"] == "Job"]

        assert jobs_after(ACTING) == ["post-delete"]
        assert jobs_after(DRY) == ["post-upgrade"]
        assert jobs_after(OFF) == []
        assert jobs_after(ACTING) == ["post-delete"]
        assert jobs_after(OFF) == ["post-upgrade"]
