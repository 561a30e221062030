"""Files that are made from the code are current. With NFLTR_REGENERATE=1 these tests rewrite them."""

import os
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

from support.source import SOURCE

DOCTYPE = (
    '<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"\n'
    ' "https://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">\n'
)


def assert_current(path, content):
    if os.environ.get("NFLTR_REGENERATE"):
        path.write_text(content)
    assert path.read_text() == content


def own_interfaces(machine, daemon, name, path):
    xml = machine.busctl(daemon, "introspect", "--xml-interface", name, path).stdout
    return [
        each for each in ElementTree.fromstring(xml).iter("interface") if each.get("name").startswith("xyz.")
    ]


@pytest.mark.parametrize(
    "page, path",
    [
        ("tools", "docs/tools.md"),
        ("errors", "docs/errors.md"),
        ("commands", "docs/man/nfltrctl.1.md"),
        ("catalog", "units/nfltr.catalog"),
    ],
)
def test_reference_pages(build_dir, page, path):
    content = subprocess.run(
        [build_dir / "reference", page], capture_output=True, text=True, check=True
    ).stdout
    assert_current(SOURCE / path, content)


def test_interface_xml(fleet, hub, node):
    agent = hub.run("true")["agent_id"]
    services = {
        "hub": (hub, ["", "/hub/cli", f"/agent/{agent}"]),
        "node": (node, [""]),
        "relay": (fleet.relay, [""]),
    }

    assert {each.stem for each in SOURCE.glob("dbus/*.xml")} == {
        f"xyz.nfltr.{each.title()}1" for each in services
    }

    for daemon, (machine, paths) in services.items():
        name = f"xyz.nfltr.{daemon.title()}1"
        root = ElementTree.Element("node")
        for path in paths:
            root.extend(own_interfaces(machine, daemon, name, "/" + name.replace(".", "/") + path))
        ElementTree.indent(root)

        tree = machine.busctl(daemon, "--list", "tree", name).stdout.split()
        served = {each.get("name") for path in tree for each in own_interfaces(machine, daemon, name, path)}
        assert served == {each.get("name") for each in root}

        assert len(root) >= len(paths) and all(argument.get("name") for argument in root.iter("arg"))
        assert_current(
            SOURCE / "dbus" / f"{name}.xml", DOCTYPE + ElementTree.tostring(root, "unicode") + "\n"
        )
