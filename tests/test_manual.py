import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    *ROOT.glob("*.md"),
    *(page for at in ("docs", "bench", "kernels", "path_fast/assets") for page in (ROOT / at).rglob("*.md")),
]
PROMISED = re.findall(r"^\| `(path_fast[\w.]*)` \| (.*) \|$", (ROOT / "docs/reference.md").read_text("utf-8"), re.M)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_promised_names_are_the_exported_ones():
    promised = {module: set(re.findall(r"`(\w+)`", names)) for module, names in PROMISED}
    assert "Thinker" in promised["path_fast"]
    assert promised == {module: set(importlib.import_module(module).__all__) for module in promised}
