"""Writes the pins of what a release's pages for users show. Run it in that release's checkout, never in a later one."""

import re

from tests.release.surface import PINS, ROOT, SURFACES

# Names such as `state` and `model` are on every page, so these are copied from the pages, and only checked here.
COPIED = ("json_fields", "python_api")
# The word of a fact that a page must have. The other surfaces are shown whole.
SHOWN_BY = {"commands": r"--[\w-]+$", "label_values": r"\w+$", "rules": r"\S+$"}


def pin():
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "architecture.md")]
    words = {word for page in pages for word in re.findall(r"[\w-]+(?::\w+)*", page.read_text())}
    for name, surface in SURFACES.items():
        facts, path = set(surface()), PINS / f"{name}.txt"
        if name in COPIED:
            missing = set(path.read_text().splitlines()) - facts
            assert not missing, missing
            continue
        if name in SHOWN_BY:
            facts = {fact for fact in facts if words.issuperset(re.findall(SHOWN_BY[name], fact))}
        path.write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    pin()
