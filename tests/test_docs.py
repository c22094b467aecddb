"""The manual's examples run as written, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch, request):
    source = "\n".join(blocks(page, "python"))
    if "MASKEDNCM_DATA" in source:
        monkeypatch.setenv("MASKEDNCM_DATA", str(request.getfixturevalue("public_data").resolve()))
    monkeypatch.chdir(tmp_path)
    exec(compile(source, str(page), "exec"), {"__name__": "example"})


def test_the_guides_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("queries.txt").write_text("P(Y=1 | do(X=0))\n")
    for line in "".join(blocks(ROOT / "docs/bound-an-intervention.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert Path("answers/results.jsonl").exists()


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not heading or heading in anchors(target), f"{file}#{heading}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    names = [name for package in (mf, mf.ops, mf.models) for name in package.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
