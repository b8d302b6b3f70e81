"""Sphinx's settings. The source folder is the repository, so the README is checked as well."""

import re

project = html_title = "ml2core"
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**.md", "examples/*/README.md"]
myst_heading_anchors = 4
html_theme = "furo"
html_show_copyright = html_copy_source = False


def add_navigation(app, name, source):
    """Make the sidebar from the index's headings and links, so that the index stays Markdown."""
    if name != root_doc:
        return
    for heading, body in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", source[0], re.M):
        pages = "\n".join(re.findall(r"\]\(([^)#]+\.md)\)", body))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {heading}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_navigation)
