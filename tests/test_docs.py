import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

import canon
from tests.support.cases import ROOT
from tests.support.run_page import examples

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    command = [sys.executable, "-m", "tests.support.run_page", page]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_their_heading(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text("utf-8"))
    assert [(file, anchor) for file, anchor in links if anchor not in anchors(page.parent / (file or page.name))] == []


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in canon.__all__ if not re.search(rf"`{name}\b", text) or not getattr(canon, name)] == []


def test_the_table_of_runtimes_is_current():
    table = runpy.run_path(str(ROOT / "tools" / "generate_runtime_table.py"))
    assert table["PAGE"].read_text("utf-8") == table["render"](), "run tools/generate_runtime_table.py"


def test_the_index_of_handlers_misleads_no_look_up():
    """An op that it lacks is found by importing every module, unless the plain op would answer for it."""
    generator = runpy.run_path(str(ROOT / "tools" / "generate_handler_index.py"))
    written, current = json.loads(generator["INDEX"].read_bytes()), json.loads(generator["render"]())
    assert set(written.values()) <= set(current.values()), "run tools/generate_handler_index.py"
    assert {op for op in current if op.endswith("_")} <= set(written), "run tools/generate_handler_index.py"
