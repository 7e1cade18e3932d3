"""Make a site of pages that are written to be read in the repository."""

from __future__ import annotations

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
#: The pages that are in the repository's root, by their names on the site.
ROOT_PAGES = {
    "index.md": DOCS.parent / "README.md",
    "changelog.md": DOCS.parent / "CHANGELOG.md",
    "contributing.md": DOCS.parent / "CONTRIBUTING.md",
}
RELATIVE_LINK = re.compile(r"\[([^\]]*)\]\((?!https?:)([^)#\s]+)(#[^)\s]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, path in ROOT_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Point each link at its page on the site. A link to other files, such as a notebook, becomes text."""
    on_site = {path: DOCS / name for name, path in ROOT_PAGES.items()}
    here = DOCS / page.file.src_uri
    written_in = ROOT_PAGES.get(page.file.src_uri, here).parent

    def relink(link: re.Match[str]) -> str:
        text, name, anchor = link.groups("")
        target = (written_in / name).resolve()
        target = on_site.get(target, target)
        if target.exists() and not target.is_relative_to(DOCS):
            return text
        return f"[{text}]({Path(os.path.relpath(target, here.parent)).as_posix()}{anchor})"

    return RELATIVE_LINK.sub(relink, markdown)


def on_page_content(html: str, **_: object) -> str:
    r"""In a table's code, GitHub needs a pipe written as `\|`, but Python-Markdown keeps the backslash."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
