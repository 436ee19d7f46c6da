"""Writes the parts of the manual that come from the code or from examples/. `make manual` runs it.

Such a part stands between `<!-- generated: NAME -->` and `<!-- end -->`. NAME is a function here, or a file to show.
"""

import ast
import inspect
import re
from collections import defaultdict
from importlib import import_module
from itertools import pairwise

import yaml

from lahar import agent_plugin, agent_plugins, limits as limits_module, plugins as built_in
from lahar.cli.go_flags import INERT_OPTIONS, INERT_SWITCHES
from lahar.cluster import Reason
from lahar.configurable.arguments import arguments_of
from lahar.framework.answers import Ground
from lahar.framework.hooks import ON_BY_DEFAULT, Switch
from lahar.objects.duration import Duration
from lahar.pressure.settings import Settings
from lahar.report.plugins import describe, describe_arguments
from lahar.scheduler.config.loader import ACTIONS, DEFAULT
from lahar.scheduler.model.settings import Evictions, Metrics
from lahar.service.permissions import RIGHTS, Feature
from tests.manual.pages import PAGES, ROOT, SOURCE, path_of

_PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

_NOT_OF_WAITING_JOBS = {
    *("HotNode", "ZoneClosed", "BrokenGang", "TimeLimit"),
    *("Guard", "Critical", "CoolingDown", "MinRuntime", "Guaranteed", "DisruptionBudget", "EvictionRefused"),
    *("NoController", "GuaranteeTooLarge", "MinimumBound"),
}
"""These codes say why a pod goes or stays, or are only remarks."""
_COMPUTED_CODES = {"Reserved": ["Reserved"], "Missing": ["NoPodGroup", "NoQueue"]}
"""These classes work their code out from their fields."""
_FEATURES = {
    Feature.ALWAYS: "Always",
    Feature.NODE_LOAD: "With `metrics_server`",
    Feature.ACTING: "Unless in a dry run",
    Feature.PODGROUP: "PodGroup controller",
    Feature.QUEUE: "Queue controller",
    Feature.ELECTION: "In the Lease's namespace",
    Feature.HISTORY: "In the Lease's namespace",
}


def actions():
    return _table(["Action", "What it does"], _summaries(ACTIONS.values()))


def plugins():
    return _table(["Plugin", "What it does"], _summaries(built_in.BUILT_IN))


def arguments():
    kinds = (*ACTIONS.values(), *built_in.BUILT_IN)
    rows = [[_code(kind.name), *row] for kind in kinds for row in _arguments(kind)]
    return _table(["Of", "Argument", "Default", "Meaning"], _without_repeats(rows))


def evictions_section():
    return _table(["Key", "Default", "Meaning"], _arguments(Evictions))


def metrics_section():
    return _table(["Key", "Default", "Meaning"], _arguments(Metrics))


def default_configuration():
    tiers = (yaml.dump(tier["plugins"], default_flow_style=True, width=120).strip() for tier in DEFAULT["tiers"])
    return "\n".join(
        ["```yaml", f"actions: {DEFAULT['actions']}", "tiers:", *map("  - plugins: {}".format, tiers), "```"]
    )


def switches():
    meanings, rows = _docstrings(ast.parse(inspect.getsource(Switch)).body[0]), defaultdict(list)
    for each in sorted(Switch, key=lambda each: each.name not in meanings):
        rows[meanings.get(each.name, "Nothing")].append(_code(each) + ("" if each in ON_BY_DEFAULT else " (off)"))
    return _table(["Switch", "Turns on the plugin's part in"], [[", ".join(names), key] for key, names in rows.items()])


def limits():
    meanings, rows = _docstrings(ast.parse(inspect.getsource(limits_module))), []
    for name, value in vars(limits_module).items():
        if name.isupper() and not name.startswith("_"):
            rows.append([f"{value:,}" if value % 2**20 else limits_module.describe_bytes(value), meanings[name]])
    return _table(["Limit", "Of"], rows)


def reasons():
    """Of the classes that share a code, the one that is named after it speaks for all, or else the first by name."""
    meanings = {}
    for kind in sorted(_reason_classes(), key=lambda kind: kind.__name__):
        code = vars(kind).get("code")
        for each in _COMPUTED_CODES.get(kind.__name__, [code] if isinstance(code, str) else []):
            if each not in meanings or each == kind.__name__:
                meanings[each] = kind.__doc__.partition("\n")[0]
    codes = defaultdict(list)
    for code in sorted(meanings.keys() - _NOT_OF_WAITING_JOBS):
        codes[meanings[code]].append(code)
    return _table(["Reason", "Meaning"], [[_code(*each), meaning] for meaning, each in codes.items()])


def scheduler_metrics():
    return _metrics(lambda name: not name.startswith(("lahar_agent_", "lahar_controller_")))


def controller_metrics():
    return _metrics(lambda name: name.startswith("lahar_controller_"))


def agent_metrics():
    return _metrics(lambda name: name.startswith("lahar_agent_"))


def agent_keys():
    """A plugin's rows leave out the keys that every plugin has, unless it gives one another default."""

    def rows(kind):
        defaults = [
            str(each.default) if isinstance(each.default, agent_plugin.Percent | Duration) else None
            for each in arguments_of(kind)
        ]
        return [
            [key, own or shown, meaning] for own, (key, shown, meaning) in zip(defaults, _arguments(kind), strict=True)
        ]

    common = rows(agent_plugin.Plugin)
    found = [*(["Top level", *row] for row in rows(Settings)), *(["Each plugin", *row] for row in common)]
    for kind in agent_plugins.BUILT_IN:
        for key, default, meaning in (row for row in rows(kind) if row not in common):
            found.append([_code(kind.name), key, default, "" if any(key == each[0] for each in common) else meaning])
    return _table(["Section", "Key", "Default", "Meaning"], _without_repeats(found))


def flags_without_effect():
    flags = defaultdict(list)
    for name, why in (INERT_OPTIONS | INERT_SWITCHES).items():
        flags[why].append(f"--{name}")
    return _table(["Flag", "It has no effect because"], [[_code(*names), why] for why, names in flags.items()])


def permissions():
    resources = defaultdict(dict)
    for right in RIGHTS:
        is_ambiguous = right.group == "metrics.k8s.io" or right.resource in ("podgroups", "jobs")
        key = _FEATURES[right.feature], right.verbs
        resources[key][f"{right.resource}.{right.group}" if is_ambiguous else right.resource] = None
    rows = [[when, _code(*verbs), _code(*names)] for (when, verbs), names in resources.items()]
    return _table(["When", "Verbs", "Resources"], _without_repeats(rows))


def current(page):
    """Returns the page as it should be."""

    def renewed(found):
        name = found[2]
        text = f"```yaml\n{(ROOT / name).read_text()}```" if "/" in name else globals()[name]()
        return f"{found[1]}{text}\n{found[3]}"

    return _PART.sub(renewed, PAGES[page])


def _table(header, rows):
    lines = [" ".join(f"| {' | '.join(cell.removesuffix('.') for cell in row)} |".split()) for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def _code(*names):
    return ", ".join(f"`{name}`" for name in names)


def _without_repeats(rows):
    """Empties a first cell that is the same as the one above it."""
    return [["" if row[0] == above[0] else row[0], *row[1:]] for above, row in pairwise([[None], *rows])]


def _summaries(kinds):
    return [[_code(kind.name), describe(kind, "").summary] for kind in kinds]


def _arguments(kind):
    return [[_code(each.name), each.default, each.meaning] for each in describe_arguments(kind)]


def _docstrings(definition):
    """Returns the docstring under each assignment of a module or a class. Python does not keep these."""
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.Assign([ast.Name(name)]), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _reason_classes():
    for file in SOURCE.rglob("*.py"):
        if re.search(r"^class \w+\(.*frozen=True", file.read_text(), re.MULTILINE):
            module = import_module(".".join(["lahar", *file.relative_to(SOURCE).with_suffix("").parts]))
            own = (
                each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__
            )
            yield from (each for each in own if issubclass(each, Reason) and not issubclass(each, Ground))


def _metrics(is_wanted):
    """Reads the source, because a process serves many of its metrics only once something has happened."""
    rows = []
    for source in (file.read_text() for file in SOURCE.rglob("*.py")):
        if '"lahar_' in source:
            for function in (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.FunctionDef)):
                rows += _metrics_in(function)
    rows = [[_code(name), _code(*labels), meaning] for name, labels, meaning in sorted(rows) if is_wanted(name)]
    return _table(["Metric", "Labels", "Meaning"], rows)


def _metrics_in(function):
    """Yields the name, the labels and the help of each metric that the function makes."""
    variables = {}
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                variables |= dict(zip(map(ast.unparse, targets), values, strict=True))
            case ast.Assign([ast.Name(name)], value):
                variables.setdefault(name, value)

    def value_of(node):
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in variables:
                return value_of(variables[name])
            case ast.List(items):
                parts = (value_of(each.value) if isinstance(each, ast.Starred) else [value_of(each)] for each in items)
                return [label for part in parts for label in part]
        return None

    for node in ast.walk(function):
        match node:
            case ast.Call(maker, [ast.Constant(str(name)), meaning, *more], keywords) if name.startswith("lahar_"):
                given = map(value_of, [*more[:1], *(each.value for each in keywords if each.arg == "labels")])
                labels = next((each for each in given if isinstance(each, list)), [])
                note = " A histogram" if "Histogram" in ast.unparse(maker) else ""
                yield name + ("_total" if "Counter" in ast.unparse(maker) else ""), labels, value_of(meaning) + note


if __name__ == "__main__":
    for page in PAGES:
        path_of(page).write_text(current(page))
