"""The wheel, installed where it cannot lean on the checkout."""

import ast
import json
import re
import subprocess
import sys
from importlib.metadata import PathDistribution, packages_distributions

import pytest
import yaml

from testbed.builders import gang, node
from tests.service.harness import ROOT, bare_environment

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    offline = ["--isolated", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT], check=True)
    return site


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


@pytest.mark.slow
def test_it_holds_every_file_and_the_licence_and_requires_just_what_it_imports(site):
    assert files_under(site / "lahar") == files_under(ROOT / "src/lahar")
    [info] = site.glob("lahar-*.dist-info")
    assert "Apache License" in (info / "licenses/LICENSE").read_text()

    statements = [each for file in site.glob("lahar/**/*.py") for each in ast.walk(ast.parse(file.read_text()))]
    modules = {each.module for each in statements if isinstance(each, ast.ImportFrom)}
    modules |= {alias.name for each in statements if isinstance(each, ast.Import) for alias in each.names}
    foreign = {module.partition(".")[0] for module in modules} - {"lahar", *sys.stdlib_module_names}
    providers = packages_distributions()
    required = [re.match(r"[\w.-]+", each)[0] for each in PathDistribution(info).requires if "extra ==" not in each]
    assert {canonical(providers[module][0]) for module in foreign} == set(map(canonical, required))


def test_it_plans_simulates_prints_the_crds_and_runs(site, control_plane, admin, view, spawn, tmp_path):
    lahar = (sys.executable, site / "bin/lahar")
    environment = bare_environment(tmp_path) | {"PYTHONPATH": str(site)}

    def output(*command):
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)

    assert output(sys.executable, "-c", "import lahar; print(lahar.__file__)").startswith(str(site))
    assert len(json.loads(output(*lahar, "plan", EXAMPLES / "two-teams", "-o", "json"))["binds"]) == 2
    (trace := tmp_path / "jobs.csv").write_text("arrival,duration\n0,60\n")
    assert output(*lahar, "simulate", trace, "--nodes", "1", "-o", "html").lower().startswith("<!doctype html>")
    assert "CustomResourceDefinition" in {each["kind"] for each in yaml.safe_load_all(output(*lahar, "crds"))}

    admin.create(node("a", gpu=8), *gang("g", 2, gpu=4))
    flags = (f"--kubeconfig={control_plane.kubeconfig}", "--leader-elect=false", "--page-address=none")
    scheduler = spawn(*lahar, "run", *flags, PYTHONPATH=str(site))
    view.wait_bound("g-0", "g-1")
    assert scheduler.stop() == 0
