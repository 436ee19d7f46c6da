"""Runs `explain` and `plan` in this process, and applies offered commands to manifests as kubectl would."""

import copy
import json
import re
import shlex
from datetime import UTC, datetime

from tests.commands import dump, printed
from tests.scheduler.harness import NOW, flatten


def ago(hours):
    return datetime.fromtimestamp(NOW - hours * 3600, UTC).isoformat()


class Runner:
    """Runs the two commands on manifests, at a fixed time, and returns what they print."""

    def __init__(self, folder):
        self._config = folder / "config.json"

    def text(self, name, *manifests, config=None, **options):
        return self._run(["explain", name], manifests, config, **options)

    def rows(self, name, *manifests, **options):
        """Returns the rows of the text by their labels. The first line has the empty label."""
        parts = re.split(r"\n(\S.{8}) ", self.text(name, *manifests, **options))
        labels = ["", *(label.strip() for label in parts[1::2])]
        return {label: " ".join(part.split()) for label, part in reversed([*zip(labels, parts[::2], strict=True)])}

    def json(self, name, *manifests, **options):
        return json.loads(self.text(name, *manifests, output="json", **options))

    def plan(self, *manifests, config=None):
        return json.loads(self._run(["plan"], manifests, config, output="json"))

    def _run(self, command, manifests, config, **options):
        self._config.write_text(json.dumps(config))
        options |= {"now": ago(0)} | ({"config": self._config} if config else {})
        flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in options.items()]
        return printed(*command, "-", *flags, given=dump(*manifests))


def applied(steps, manifests, config):
    """Returns the manifests and the configuration after these steps, going only by their printed words and commands."""
    manifests, config = json.loads(json.dumps(list(flatten(manifests)))), copy.deepcopy(config)
    for step in steps:
        for command in step["commands"]:
            _carry_out(shlex.split(command), manifests)
        if not step["commands"]:
            key, value = re.fullmatch(
                r"Raise (\S+) in the scheduler's configuration .* to (\S+)", step["message"]
            ).groups()
            [plugin] = [each for tier in config["tiers"] for each in tier["plugins"] if key.startswith(each["name"])]
            plugin["arguments"] = {key: float(value)}
    return manifests, config


def _carry_out(words, manifests):
    def find(kind, name, namespace=""):
        [found] = [
            each
            for each in manifests
            if (each["kind"].lower(), each["metadata"]["name"]) == (kind.lower(), name)
            if each["metadata"].get("namespace", "") == namespace
        ]
        return found

    match words:
        case ["printf", "%s", document, "|", "kubectl", "create", "-f", "-"]:
            command = json.loads(document)
            assert command["action"] == "OpenQueue"
            find("Queue", command["target"]["name"])["status"]["state"] = "Open"
        case ["kubectl", "patch", target, *namespace, how, "-p", patch]:
            kind, _, name = target.partition("/")
            found = find(kind.partition(".")[0], name, *(each.removeprefix("--namespace=") for each in namespace))
            {"--type=merge": _merge, "--type=json": _operate}[how](found, json.loads(patch))
            if found["kind"] == "ResourceQuota":
                found["status"]["hard"] = found["spec"]["hard"]
        case _:
            raise AssertionError(words)


def _merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


def _operate(document, operations):
    for operation in operations:
        target, (*path, last) = document, operation["path"].split("/")[1:]
        for part in path:
            target = target[int(part) if isinstance(target, list) else part]
        assert operation["op"] == "replace"
        target[last] = operation["value"]
