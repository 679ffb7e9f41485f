"""The manual's samples that need no broker. tests/kafka/test_tutorial.py runs the others."""

import re

import pytest

from tests.manual import PAGES, blocks, save_files, shell


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_the_python_blocks_of_a_page_run_as_one_program(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join([*blocks(page, "python"), "print('the end')"]))
    assert shell("python page.py", tmp_path).endswith("the end\n")


@pages_with("console")
def test_commands_print_what_a_page_shows(page, tmp_path):
    save_files(tmp_path)
    for sample in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, _, shown = sample.partition("\n")
        assert shell(command, tmp_path) == shown


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    assert [page.name for page in manual if f"](docs/{page.name})" not in readme.read_text()] == []
