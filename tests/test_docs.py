import re
import shlex

import pytest
from conftest import ROOT

from litedet.cli import build_app

APP = build_app()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "models" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = "".join(block for page in PAGES for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text()))
SHOWN = sorted(set(re.findall(r"(?m)^litedet (.*)$", BLOCKS)))


@pytest.mark.parametrize("line", SHOWN)
def test_the_commands_shown_are_accepted(line):
    words = shlex.split(line, comments=True)
    command, _, _ = APP.parse_args(words, exit_on_error=False, print_error=False)
    assert command.__module__.startswith("litedet.cli.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
