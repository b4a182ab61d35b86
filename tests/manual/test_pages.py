"""The examples and links of every page."""

import sys
from collections import Counter
from urllib.parse import urlsplit

import pytest
from manual.pages import PAGES, ROOT, is_marked_slow, iterate_links, list_anchors, list_code_blocks
from manual.runner import run_blocks

SKIPPED_BLOCK_COUNTS = {
    ("README.md", "make"): 1,
    ("docs/gpu.md", "gpu"): 2,
    ("docs/long-runs.md", "cluster"): 1,
}
"""The number of blocks that are not run, by page and reason."""

PAGES_WITH_EXAMPLES = [
    pytest.param(page, marks=[pytest.mark.slow] if is_marked_slow(page) else [])
    for page in PAGES
    if list_code_blocks(page)
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Make the modules that the page writes importable, as they are in an interactive session.
    monkeypatch.syspath_prepend(tmp_path)
    try:
        run_blocks(list_code_blocks(page))
    finally:
        for path in tmp_path.glob("*.py"):
            sys.modules.pop(path.stem, None)


def test_skipped_blocks_match_declared_counts():
    skipped = [
        block for page in PAGES for block in list_code_blocks(page) if "skip" in block.options
    ]
    assert Counter((block.page, block.options["skip"]) for block in skipped) == SKIPPED_BLOCK_COUNTS


def iterate_local_links(page):
    """Yield the resolved path and the anchor of each link within the repository."""
    for link in map(urlsplit, iterate_links(page)):
        if not link.scheme:
            target = (ROOT / page).parent / link.path if link.path else ROOT / page
            yield target.resolve(), link.fragment


@pytest.mark.parametrize("page", PAGES)
def test_local_links_resolve(page):
    for target, anchor in iterate_local_links(page):
        assert target.exists(), target
        assert not anchor or anchor in list_anchors(target), f"{target}#{anchor}"


def test_readme_links_to_every_page():
    linked_paths = {target for target, _ in iterate_local_links("README.md")}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked_paths] == []
