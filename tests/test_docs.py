"""Every example in the README and docs/ runs as written, in order, against a live server.

A page runs in a folder of its own that holds a copy of examples/. Its `sh` blocks share their
variables and functions, and so do its `python` blocks. A comment on the line before a block
changes that:

    <!-- needs: real data -->      it names files of FTML_TEST_DATA, and is skipped without them
    <!-- not run: REASON -->       it needs the network, Docker, a GPU or minutes

Three things cannot be taken literally. Port 8000 becomes the test server's. `ftml serve` starts
on a free port, and is stopped once it answers. `make` would build a new environment, so it runs
dry, which proves that the target exists, and then the recipe's `ftml` commands run for real.
"""

import fnmatch
import functools
import itertools
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

from ftml.specs import parse_spec
from ftml.specs.text import parse_spec_text
from tests.servers import FTML, Server, environment, free_port, start_server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LANGUAGES = {"sh", "python", "sql", "yaml", "json", "text", "mermaid", "math"}

USUAL_ADDRESS = re.compile(r"(http://)?(127\.0\.0\.1|localhost):8000")
SERVE = re.compile(r"^(?:\S*/)?ftml serve\b([^#&\n]*).*$", re.MULTILINE)
MAKE = re.compile(r"^make\b([^#\n]*).*$", re.MULTILINE)
RECIPE_COMMAND = re.compile(r"^(?:\S*/)?(ftml .*|mkdir .*)$", re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    where: str
    language: str
    mark: str
    code: str


def blocks(page):
    text = page.read_text()
    lines = ["", *text.splitlines()]
    for token in MarkdownIt().parse(text):
        if token.type == "fence":
            mark = re.fullmatch(r"<!-- (.*) -->", lines[token.map[0]].strip())
            where = f"{page.name}:{token.map[0] + 1}"
            yield Block(where, token.info, mark[1] if mark else "", token.content)


@pytest.fixture(scope="module")
def docs_server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("docs")) as started:
        yield started


def recipe(line):
    command = ["make", "--dry-run", "--no-print-directory", *shlex.split(line[1])]
    dry = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert dry.returncode == 0, dry.stderr
    return "\n".join(RECIPE_COMMAND.findall(dry.stdout.replace("\\\n", " ")))


def run_shell(block, folder):
    for arguments in SERVE.findall(block.code):
        port = free_port()
        command = [FTML, "serve", *shlex.split(arguments), "--port", str(port)]
        with Server(environment(folder / "served" / "home"), port=port, command=command) as served:
            assert "<title>ftml</title>" in served.http.get("/").text
    variables = shlex.quote(str(folder / ".variables"))
    code = MAKE.sub(recipe, SERVE.sub("", block.code))
    keep = f"{{ export -p; declare -f; }} > {variables}"
    script = f"touch {variables}; . {variables}; set -aeo pipefail\n{code}\n{keep}"
    done = subprocess.run(
        ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{block.where}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"


def copy_real_data(block, folder):
    """Copies, not links, so that no example can write through to the data."""
    words = re.findall(r"[\w*-]+(?:\.\w+)+", block.code)
    for path in Path(os.environ["FTML_TEST_DATA"]).rglob("*.*"):
        if any(fnmatch.fnmatch(path.name, word) for word in words):
            shutil.copyfile(path, folder / path.name)


@every_page
def test_examples_run(page, docs_server, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    path = f"{Path(FTML).parent}{os.pathsep}{os.environ['PATH']}"
    for name in os.environ.keys() - docs_server.env.keys():
        monkeypatch.delenv(name)
    for name, value in (docs_server.env | {"PATH": path, "no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    if real_data := os.environ.get("FTML_TEST_DATA"):
        monkeypatch.setenv("FTML_TEST_DATA", str(Path(real_data).resolve()))
    monkeypatch.chdir(tmp_path)

    namespace, skipped = {"__name__": "__main__"}, []
    for written in blocks(page):
        block = written._replace(code=USUAL_ADDRESS.sub(docs_server.url, written.code))
        if block.mark.startswith("not run"):
            continue
        if block.mark and not real_data:
            skipped.append(block.where)
            continue
        if block.mark:
            copy_real_data(block, tmp_path)
        if block.language == "sh":
            run_shell(block, tmp_path)
        elif block.language == "python":
            exec(compile(block.code, block.where, "exec"), namespace)
        elif block.language == "sql":
            with closing(sqlite3.connect(docs_server.home / "ftml.sqlite")) as database:
                database.executescript(f"PRAGMA query_only = ON; {block.code}")
        elif block.language == "yaml" and re.search(r"^kind:", block.code, re.MULTILINE):
            parse_spec(parse_spec_text(block.code))
    if skipped:
        pytest.skip(f"FTML_TEST_DATA is not set, so these did not run: {', '.join(skipped)}")


@every_page
def test_no_example_escapes_by_its_language_or_a_mistyped_mark(page):
    for block in blocks(page):
        assert block.language in LANGUAGES, block.where
        assert re.fullmatch(r"|needs: real data|not run: \w.+", block.mark), block.where


@functools.cache
def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    tokens = itertools.pairwise(MarkdownIt().parse(page.read_text()))
    headings = (text.content for opening, text in tokens if opening.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (anchor and anchor not in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    inlines = (token.children or [] for token in MarkdownIt().parse(page.read_text()))
    links = [c.attrs.get("href") or c.attrs.get("src") for children in inlines for c in children]
    local = [link for link in links if link and "://" not in link]
    assert [link for link in local if is_broken(link, page)] == []
