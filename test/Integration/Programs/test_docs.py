"""Runs the manual's examples.

A block whose first comment is a file name is saved under it. A `console` block is
run, and must print what it shows, where `...` stands for any text.
"""

import os
import re
import subprocess

import pytest
from harness import BIN, ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
    if "```console" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for language, text in re.findall(
        r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        if name := re.search(r"^(?://|%|#) ([\w-]+\.\w+)$", text, re.MULTILINE):
            (tmp_path / name[1]).write_text(text)
        if language != "console":
            continue
        for command, shown in re.findall(
            r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE
        ):
            done = subprocess.run(
                command,
                shell=True,
                cwd=tmp_path,
                env=environment,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            assert (done.returncode != 0) == ("error" in shown), done.stdout
            pattern = ".*".join(map(re.escape, shown.strip().split("...")))
            assert re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), (
                f"{command}\n{done.stdout}"
            )


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    titles = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", read_prose(page))
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in list_anchors(target), (
                f"{page.name}: {anchor}"
            )
