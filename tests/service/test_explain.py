"""`lahar explain --cluster` beside `lahar run`, on the real API server."""

import os
import re
import subprocess

from testbed.builders import gang, node, quantities, queue
from tests.service.harness import LAHAR


def test_the_first_line_is_the_condition_and_the_printed_commands_start_the_job(
    lahar,
    control_plane,
    binaries,
    admin,
    view,
    tmp_path,
):
    admin.create(node("a", gpu=8), queue("capped", capability=quantities(gpu=2)), queue("shut"))
    admin.patch("Queue", "shut", {"status": {"state": "Closed"}}, status=True)
    admin.create(*gang("runs", 1, gpu=1), *gang("over", 1, queue="capped", gpu=3), *gang("out", 1, queue="shut", gpu=1))
    admin.create(*gang("vast", 3, gpu=4))
    lahar("--controllers=queue")
    reasons = {"runs": "MinimumBound", "over": "QueueLimit", "out": "QueueClosed", "vast": "NoNodeFits"}
    for name, reason in reasons.items():
        view.wait_reason("PodGroup", name, reason)

    def explain(*arguments):
        command = [*LAHAR, "explain", *arguments, "--cluster", f"--kubeconfig={control_plane.kubeconfig}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    texts = {name: explain(name).splitlines() for name in reasons}
    for name, lines in texts.items():
        described = control_plane.kubectl("describe", "podgroup", name)
        assert re.search(rf"Message: +{re.escape(lines[0])}\n +Reason: +{reasons[name]}\n", described), described

    kubectl = {
        "PATH": f"{binaries}{os.pathsep}{os.defpath}",
        "KUBECONFIG": str(control_plane.kubeconfig),
        "HOME": str(tmp_path),
    }
    for name in ("over", "out"):
        [command] = [line for line in texts[name] if "kubectl" in line]
        subprocess.run(["sh", "-c", command], env=kubectl, check=True)
        view.wait_bound(f"{name}-0")
