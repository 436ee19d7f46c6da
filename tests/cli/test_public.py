"""What users' scripts may rely on. A name can be added here, but never changed or taken away."""

import json
from pathlib import Path

import pytest

from lahar.report.preflight import Report, report_as_json
from tests.commands import every_command, printed

BUSY = Path(__file__).parents[2] / "examples" / "busy"

CONFIGURED = "--config --plugins-dir --scheduler-name --output -o"
SOURCES = f"{CONFIGURED} --cluster --kubeconfig --context --now --default-queue --node-selector"
OF_A_JOB = "--kubeconfig --context --namespace -n"
DAEMON = "--kubeconfig --plugins-dir --dry-run --listen-address --healthz-address --log-format --v -v"
FLAGS = {
    "lahar": "--version --install-completion --show-completion",
    "lahar plan": f"{SOURCES} --without-node",
    "lahar explain": f"{SOURCES} --namespace -n --all-namespaces -A",
    "lahar jobs": f"""{OF_A_JOB} --all-namespaces -A --queue -q --user -u --state -t --watch -w --scheduler-name
        --output -o""",
    "lahar hold": f"{OF_A_JOB} --reason",
    "lahar release": OF_A_JOB,
    "lahar priority": f"{OF_A_JOB} --reset",
    "lahar queues": SOURCES,
    "lahar usage": f"{SOURCES} --since --until --queue --user",
    "lahar maintenance": "--selector -l --start --end --cancel --kubeconfig --context --scheduler-name --output -o",
    "lahar simulate": f"""{CONFIGURED} --default-queue --format --nodes --node-size --model-nodes --model-label
        --column --default-duration --default-checkpoint --rack-size --queues""",
    "lahar preflight": f"{CONFIGURED} --kubeconfig --context --service-account --dry-run --controllers --lease",
    "lahar plugins": "--plugins-dir --output -o",
    "lahar crds": "--policy",
    "lahar config": "",
    "lahar config check": "--plugins-dir",
    "lahar agent": f"""{DAEMON} --node --config --budget-lease --lift-taints --proc-root --sys-root --cgroup-root
        --kubelet-address --kubelet-insecure-tls""",
    "lahar controller": """--kubeconfig --master --kube-api-qps --kube-api-burst --healthz-address --log-format --v -v
        --listen-address
        --leader-elect --leader-elect-resource-name --leader-elect-resource-namespace --lock-object-namespace
        --leader-elect-resource-lock --leader-elect-lease-duration --leader-elect-renew-deadline
        --leader-elect-retry-period""",
    "lahar run": f"""{DAEMON} --scheduler-conf --disable-default-scheduler-config --lenient-config --scheduler-name
        --default-queue --node-selector --priority-class --controllers --version --master --kube-api-qps
        --kube-api-burst --leader-elect --leader-elect-resource-name --leader-elect-resource-namespace
        --lock-object-namespace --leader-elect-resource-lock --leader-elect-lease-duration
        --leader-elect-renew-deadline --leader-elect-retry-period --enable-metrics --enable-healthz --healthz-timeout
        --tls-cert-file --tls-private-key-file --page-address --cache-dumper --cache-dump-dir --metrics-token-file""",
}

PLAN = "binds claims evictions reportedEvictions nominations podGroups pending notPlanned seconds"
KEYS = {
    "plan": (["plan", BUSY], PLAN),
    "drain": (["plan", BUSY, "--without-node=gpu-b1"], f"{PLAN} drain"),
    "comparison": (["plan", BUSY, "--config=default", "--config=default"], "differences plans"),
    "queues": (["queues", BUSY], "total queues gpuModels"),
    "usage": (["usage", BUSY], "firstDay lastDay recordedSince resource halfLifeSeconds queues users"),
    "explain": (
        ["explain", "segmenter", BUSY],
        """message reason state podGroup pod queue waitedSeconds obstacle notes needs lacks fit line room ever changes
        beyond isCutShort estimate lastEviction titles isSimulated""",
    ),
    "simulate": (["simulate", "-", "--format=csv", "--nodes=1"], "runs"),
    "plugins": (["plugins", "gang"], "plugins problems"),
}


def test_the_commands_and_their_flags():
    found = {
        typed: {name for each in command.params for name in each.opts if name.startswith("-")}
        for typed, command in every_command().items()
    }
    assert found == {typed: set(flags.split()) for typed, flags in FLAGS.items()}


@pytest.mark.parametrize("case", KEYS)
def test_the_top_level_keys_of_json(case):
    arguments, keys = KEYS[case]
    document = printed(*arguments, "-o", "json", given="name,arrival,duration,gpus\na,0,1,1\n")
    assert json.loads(document).keys() == set(keys.split())


def test_the_top_level_keys_of_preflight_s_json():
    assert json.loads(report_as_json(Report())).keys() == {"findings", "notes"}
