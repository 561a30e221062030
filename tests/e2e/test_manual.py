"""What the manual names exists: its pages and headings, commands and options, and tests."""

import functools
import re
import subprocess

from support.source import SOURCE, manual

README = SOURCE / "README.md"
PAGES = {path: path.read_text() for path in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")]}


def links(page):
    """Yields the file and the anchor of each that stays in the checkout."""
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page]):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(SOURCE.glob("docs/*.md")) - {target for target, _ in links(README)} == set()


def test_every_command_and_option_exists(build_dir):
    @functools.cache
    def help_of(*words):
        command = [build_dir / "nfltrctl", "help", *words]
        return subprocess.run(command, capture_output=True, text=True).stdout

    code = [each for text in PAGES.values() for each in re.findall(r"```.*?```|`[^`]+`", text, re.S)]
    uses = re.findall(r"nfltrctl ([a-z-]+)( [a-z]+\b)?([^\n`|&;#)]*)", "\n".join(code))
    unknown = [
        f"{verb}{second} {option}"
        for verb, second, rest in uses
        for option in ["--help", *re.findall(r" (--[a-z-]+)", re.sub(r"'.*?'| -- .*", "", rest))]
        if verb[0] != "-" and option not in help_of(verb, *second.split())
    ]
    assert len(uses) > 100 and unknown == []


def test_every_test_that_the_guarantees_name_exists():
    page = manual("guarantees.md")
    cited = {
        name
        for line in page.splitlines()
        if line.startswith("|")
        for name in re.findall(r"`(\w+)`", line.split("|")[-2])
    }
    files = [*SOURCE.glob("tests/unit/*.c"), *SOURCE.glob("tests/*/test_*.py")]
    defined = {
        name
        for path in files
        for name in re.findall(r"^(?:def|static void) (\w+)\(", path.read_text(), re.M)
    }
    assert len(cited) > 30 and cited - defined == set()
