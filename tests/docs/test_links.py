"""The links between the Markdown pages, and from them to the code."""

import re

from tests.docs.markdown import without_code_blocks
from tests.support.harness import ROOT

FOLDERS = [path for path in ROOT.iterdir() if path.name != "tests" and not path.name.startswith(".")]
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in folder.glob("**/*.md"))])


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", without_code_blocks(page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Each link as it is written, with the file that it names and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", without_code_blocks(page.read_text())):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path if path else page).resolve(), anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_every_relative_link_and_anchor_resolves():
    assert {str(page.relative_to(ROOT)): links for page in PAGES if (links := broken_links(page))} == {}


def test_a_missing_file_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# It's here\n[a](#its-here) [b](page.md#gone) [c](gone.md) [d](https://example.org)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]


def test_the_readme_links_to_every_page_of_the_manual():
    manual = {page.resolve() for page in PAGES if page.is_relative_to(ROOT / "docs")}
    linked = {target for _, target, _ in relative_links(ROOT / "README.md")}
    assert manual
    assert manual - linked == set()
