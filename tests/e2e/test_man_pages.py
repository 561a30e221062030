"""The pages in docs/man cover every program, key and D-Bus member, and man can show them."""

import re
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

from support.source import SOURCE

PAGES = {path.stem: path.read_text() for path in (SOURCE / "docs" / "man").glob("*.md")}


def test_every_program_has_a_page(build_dir):
    programs = {path.name for path in build_dir.glob("nfltr*") if path.is_file()}
    helpers = set(re.findall(r"`(nfltr-\w+)`", PAGES["nfltrctl.1"]))
    assert len(programs) >= 7 and programs - helpers <= {name.rsplit(".", 1)[0] for name in PAGES}


@pytest.mark.parametrize(
    "daemon, table", [("hub", "hub/*.c"), ("relay", "relay/*.c"), ("node", "base/node-config.c")]
)
def test_every_key_is_described(daemon, table):
    source = "".join(path.read_text() for path in (SOURCE / "daemons").glob(table))
    keys = set(re.findall(r'{ "([A-Z]\w+)", \w*parse\w+,', source))
    assert keys and keys - set(re.findall(r"`(\w+)=`", PAGES[f"nfltr-{daemon}.conf.5"])) == set()


@pytest.mark.parametrize("name", ["Hub1", "Node1", "Relay1"])
def test_every_dbus_member_is_described_with_its_signature(name):
    for interface in ElementTree.parse(SOURCE / "dbus" / f"xyz.nfltr.{name}.xml").getroot():
        title = interface.get("name")
        page = PAGES[".".join(title.split(".")[:3]) + ".5"]
        section = page.split(f"\n# {title}\n")[1].split("\n# ")[0]

        for member in interface:
            ins, outs = (
                ", ".join(
                    f"{a.get('type')} {a.get('name')}"
                    for a in member.iter("arg")
                    if (a.get("direction") == "out") == is_out
                )
                for is_out in (False, True)
            )
            is_plain = member.tag == "property" or (ins, outs) == ("s arguments", "s result")
            signature = "" if is_plain else f"({ins})" + (outs and f" -> {outs}")
            assert f"`{member.get('name')}{signature}`" in section, title


def test_man_shows_each_page_without_a_warning(build_dir):
    for name in PAGES:
        command = ["man", "--warnings", "--local-file", build_dir / "docs" / name]
        shown = subprocess.run(
            command, capture_output=True, text=True, check=True, env={"PATH": "/usr/bin", "LANG": "C.UTF-8"}
        )
        assert (
            f"NAME {name.rsplit('.', 1)[0]} - " in " ".join(shown.stdout.split()) and shown.stderr == ""
        ), name
