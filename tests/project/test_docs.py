import re

import pytest

from kuberemedy import areas, variables
from kuberemedy.run.options import Options
from tests.support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


@pytest.mark.parametrize("page", ["README.md", "docs/ingress.md"])
def test_the_example_is_what_the_command_prints(cli, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    example = (ROOT / page).read_text().partition("$ kuberemedy ")[2].partition("```")[0]
    command, _, output = example.partition("\n")
    assert cli(*command.split()).out.startswith(output)


def test_every_variable_is_documented_and_no_other():
    known = {*variables.names_of(Options)}
    known.update(name for a in areas.every() for name in (*a.variables, *a.node_variables))
    named = {name for page in PAGES for name in re.findall(r"kuberemedy_\w+", page.read_text())}
    assert named == {name for name in known if name.startswith(variables.PREFIX)}


def test_every_finding_is_listed_and_no_other():
    source = "".join(path.read_text() for path in ROOT.glob("src/kuberemedy/**/*.py"))
    listed = re.findall(r"^\| `([\w.-]+)`", (ROOT / "docs/findings.md").read_text(), re.MULTILINE)
    assert set(listed) == set(
        re.findall(r'"((?:cluster|etcd|firewall|hooks|ingress|node)\.[a-z-]+)"', source)
    )
