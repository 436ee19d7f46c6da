"""The chart, as the real helm renders it."""

import json
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from testbed.binaries import Suite, find_binaries

HELM = Suite("helm-4.2.0", ("kubernetes-helm==4.2.0",), ("helm",))
CHART = Path(__file__).resolve().parents[1] / "deploy" / "chart"
RELEASE, NAMESPACE = "lahar", "volcano-system"

ACCESS_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


class HelmError(Exception):
    """Helm has refused the chart or its values."""


def helm(*arguments: object, stdin: str = "") -> str:
    command = [find_binaries(HELM) / "helm", f"--namespace={NAMESPACE}", *arguments]
    with TemporaryDirectory() as home:  # Away from the cluster and the caches of whoever runs the tests.
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env={"HOME": home})
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(release: str = RELEASE, **values: object) -> dict[str, dict]:
    """Returns the release's manifests by kind, without the reader role and the dashboard. Each is rendered once."""
    manifests = json.loads(_rendered(release, json.dumps(values)))
    return {each["kind"]: each for each in manifests if not (_is_reader_role(each) or _is_dashboard(each))}


def render_dashboard(**dashboard: object) -> dict:
    """Returns the dashboard's ConfigMap."""
    values = json.dumps({"monitoring": {"enabled": True} | ({"dashboard": dashboard} if dashboard else {})})
    [manifest] = filter(_is_dashboard, json.loads(_rendered(RELEASE, values)))
    return manifest


def _is_dashboard(manifest: dict) -> bool:
    return manifest["metadata"]["name"].endswith("-dashboard")


def reader_role() -> dict:
    [role] = filter(_is_reader_role, json.loads(_rendered(RELEASE, "{}")))
    return role


def _is_reader_role(manifest: dict) -> bool:
    return manifest["metadata"]["name"].endswith("-reader")


def policies(**values: object) -> list[dict]:
    """Returns the release's admission policies and their bindings."""
    manifests = json.loads(_rendered(RELEASE, json.dumps(values)))
    return [each for each in manifests if each["kind"].startswith("ValidatingAdmissionPolicy")]


def render_agent(*templates: str, is_monitored: bool = False, **agent: object) -> dict[str, dict]:
    """Returns the manifests of these files in `templates/agent`, by kind, with the agent switched on."""
    only = (f"--show-only=templates/agent/{name}.yaml" for name in templates)
    values = json.dumps({"agent": {"enabled": True} | agent, "monitoring": {"enabled": is_monitored}})
    return {each["kind"]: each for each in json.loads(_rendered(RELEASE, values, *only))}


def render_controller(**values: object) -> dict[str, dict]:
    """Returns the Job controller's manifests by kind, with it switched on."""
    names = ("rbac", "deployment", "monitoring") if "monitoring" in values else ("rbac", "deployment")
    only = (f"--show-only=templates/controller/{name}.yaml" for name in names)
    text = json.dumps({"jobController": {"enabled": True}} | values)
    return {each["kind"]: each for each in json.loads(_rendered(RELEASE, text, *only))}


@cache
def _rendered(release: str, values: str, *flags: str) -> str:
    manifests = yaml.safe_load_all(helm("template", release, CHART, "--values=-", *flags, stdin=values))
    return json.dumps([each for each in manifests if each])


def granted(role):
    """Returns the API group, resource and verb of each right that a Role or a ClusterRole gives."""
    rules = role["rules"] if role else ()
    return {(*each["apiGroups"], name, verb) for each in rules for name in each["resources"] for verb in each["verbs"]}
