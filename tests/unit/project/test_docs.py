import re

import pytest

from kuberemedy.core import variables
from kuberemedy.engine.options import Options
from kuberemedy.output import metrics
from kuberemedy.planning import areas, catalogue
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/guides/tcp-port-does-not-answer.md", "docs/guides/trace-a-packet.md"],
)
def test_the_example_is_what_the_command_prints(cli, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    example = (ROOT / page).read_text().partition("$ kuberemedy ")[2].partition("```")[0]
    command, _, output = example.partition("\n")
    assert cli(*command.split()).out.startswith(output)


def test_every_variable_is_documented_and_no_other():
    known = {*variables.names_of(Options)}
    known.update(name for a in areas.every() for name in a.all_variables)
    known.update(metrics.METRICS)
    named = {name for page in PAGES for name in re.findall(r"kuberemedy_\w+", page.read_text())}
    assert named == {name for name in known if name.startswith(variables.PREFIX)}


def test_every_finding_is_in_the_catalogue_and_no_other():
    # The package's own file names modules, such as run.journal.
    files = set(ROOT.glob("src/kuberemedy/**/*.py")) - {ROOT / "src/kuberemedy/__init__.py"}
    source = "".join(path.read_text() for path in files)
    prefixes = "|".join(["cluster", "input", "node", "preflight", "run", *areas.MODULES])
    assert set(catalogue.entries()) == set(re.findall(rf'"((?:{prefixes})\.[a-z-]+)"', source))


def test_the_page_of_findings_is_made_from_the_catalogue():
    assert (ROOT / "docs/reference/findings.md").read_text() == catalogue.page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(([\w./-]*(?:#[\w-]+)?)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], link


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = [str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/*/*.md")]
    assert pages
    assert [page for page in pages if f"({page})" not in index] == []
