"""The manual's links and paths lead somewhere."""

import re

import pytest

from tests.manual.pages import PAGES, ROOT, SOURCE, path_of, prose, quoted, rows, section


@pytest.mark.parametrize(
    "path",
    [*map(path_of, sorted(PAGES)), ROOT / "CHANGELOG.md", SOURCE / "plugins/README.md"],
    ids=lambda path: path.name,
)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", path.read_text()):
        text = (path.parent / target if target else path).read_text(errors="ignore")
        titles = re.findall(r"^#+ (.+)", prose(text), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert not anchor or anchors.count(anchor) == 1, f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/(\S+?)\)", section("README.md", "Manual"))
    assert sorted(listed) == sorted(PAGES.keys() - {"README.md"})


def test_every_path_that_a_page_names_exists():
    """A file that a page has the reader create stands alone on its line."""
    text = prose("".join(PAGES.values()))
    named = set(re.findall(r"`(\w[\w/]*(?:\.py|/)|(?:docs|examples|deploy)/[\w./-]+)`", text))
    named -= set(re.findall(r"^`(\S+)`$", text, re.MULTILINE))
    assert "scheduler/scheduler.py" in named
    assert {path for path in named if not ((ROOT / path).exists() or (SOURCE / path).exists())} == set()


def test_the_project_cites_only_pages_that_exist():
    folders = [ROOT / name for name in ("src", "deploy", "examples", "testbed", "benchmarks")]
    files = [file for folder in folders for pattern in ("*.py", "*.yaml", "*.txt") for file in folder.rglob(pattern)]
    cited = {page for file in (ROOT / "Makefile", *files) for page in re.findall(r"docs/(\w+\.md)", file.read_text())}
    assert cited
    assert cited <= PAGES.keys()


def test_every_package_and_every_folder_of_tests_is_described():
    def described(page, heading):
        return {name for names, _ in rows(page, heading) for name in quoted(names)}

    packages = {f"{file.parent.name}/" for file in SOURCE.glob("*/__init__.py")}
    assert described("architecture.md", "Packages") == packages | {file.name for file in SOURCE.glob("[a-z]*.py")}
    folders = {f"tests/{file.relative_to(ROOT).parts[1]}/" for file in ROOT.glob("tests/*/**/test_*.py")}
    assert described("contributing.md", "Tests") == folders
