import re

import pytest
import tomli

from muhlab import files
from muhlab.cli import main

PAGES = {path.stem.lower(): path for path in [files.ROOT / "README.md", *files.ROOT.glob("docs/*.md")]}


def test_the_list_names_every_page_and_their_folder(capsys):
    assert main(["manual"]) == 0
    listed, folder = capsys.readouterr().out.split("\n\n")
    titles = dict(line.split(maxsplit=1) for line in listed.splitlines())
    assert titles.keys() == PAGES.keys() and titles["reports"] == "Reports and JupyterLab"
    assert folder.endswith(f" {files.ROOT}\n")


@pytest.mark.parametrize(("name", "page"), [("tuning", "tuning"), ("bi-v100.md", "bi-v100"), ("README", "readme")])
def test_a_page_is_printed_as_it_is(capsys, name, page):
    assert main(["manual", name]) == 0
    assert capsys.readouterr().out == PAGES[page].read_text(encoding="utf-8")


def test_a_wrong_name_gets_the_choices(capsys):
    assert main(["manual", "tunning"]) == 1
    assert "unknown page 'tunning' (did you mean 'tuning'?); choose from readme, " in capsys.readouterr().err


def test_the_code_points_to_pages_that_exist():
    code = "".join(path.read_text(encoding="utf-8") for path in files.PACKAGE.rglob("*.py"))
    named = set(re.findall(r"`muhlab manual ([a-z][\w-]*)`", code))
    assert "bi-v100" in named and named <= PAGES.keys()


def test_the_wheel_keeps_the_pages_and_what_they_link_to_in_their_places():
    project = tomli.loads((files.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    places = {name: wheel["sources"].get(name) for name in wheel["only-include"]} | wheel["force-include"]
    targets = list(PAGES.values())
    for page in PAGES.values():
        links = re.findall(r"\]\(([\w./-]+\.\w+)[#)]", page.read_text(encoding="utf-8"))
        targets += [page.parent / link for link in links]
    for top in {target.resolve().relative_to(files.ROOT.resolve()).parts[0] for target in targets}:
        assert places.get(top) == f"muhlab/{top}"
