import re
from pathlib import Path

import pytest

from spark_de.sessions.sql import names as sql_names
from tests.contract import options_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SELF_CONTAINED = ("README.md", "tutorial.md", "concepts.md")


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(spark, page, tmp_path, monkeypatch, request, capsys):
    """A page that creates no table of its own starts from the one on the concepts page."""
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: sql_names.extended.pop(spark, None))  # other tests share the session
    start = [] if page.name in SELF_CONTAINED else examples(ROOT / "docs" / "concepts.md")
    names = {"__name__": "__main__"}
    for code in start + examples(page):
        exec(compile(code, page.name, "exec"), names)
    assert list(tmp_path.rglob("snapshot-*"))
    if page.name == "tutorial.md":  # it shows all that it prints
        assert capsys.readouterr().out.split() == "".join(examples(page, "text")).split()


def test_links_lead_to_pages_and_headings_that_exist():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text())
    ]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in (re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings), link


def test_the_options_page_is_current():
    assert options_page.PAGE.read_text() == options_page.text()
