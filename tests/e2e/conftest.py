from contextlib import ExitStack, closing

import pytest

from support.fleet import Fleet
from support.footprint import allow_many_descriptors
from support.mcp import Session
from support.messages_api import MessagesApi
from support.tunnels import server


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    # For their fixtures. They import gRPC, whose threads must start after the network has been isolated.
    for name in "support.wire", "support.shares":
        config.pluginmanager.import_plugin(name)


@pytest.fixture
def api():
    with MessagesApi() as server:
        yield server


@pytest.fixture
def bare_fleet(build_dir):
    """Nothing runs yet."""
    fleet = Fleet(build_dir)
    yield fleet
    fleet.close()


@pytest.fixture
def fleet(bare_fleet):
    """A relay, and `fleet.hub`, which owns it."""
    bare_fleet.start_relay()
    bare_fleet.hub = bare_fleet.add_owner()
    return bare_fleet


@pytest.fixture
def node(fleet):
    """A node of that fleet, named "node", with the shell harness."""
    return fleet.add_node()


@pytest.fixture
def hub(fleet, node):
    """The hub, with that node connected."""
    return fleet.hub


@pytest.fixture
def impatient_fleet(bare_fleet):
    """Like `fleet`, but the hub soon gives a silent node up."""
    bare_fleet.start_relay()
    bare_fleet.hub = bare_fleet.add_owner(LostAfterSec="1500ms")
    return bare_fleet


@pytest.fixture
def connect(fleet):
    """Gives a function that starts an MCP session."""
    with ExitStack() as stack:

        def connect(*arguments, hub=fleet.hub, **options):
            return stack.enter_context(closing(Session(hub, *arguments, **options)))

        yield connect


@pytest.fixture
def session(connect):
    """An MCP session that holds the hub id "project"."""
    session = connect("--hub-id", "project")
    yield session
    assert session.close() == 0


@pytest.fixture
def port():
    """Of an echo server."""
    with server() as port:
        yield port


@pytest.fixture
def keep():
    """Gives a function that closes its argument after the test."""
    allow_many_descriptors()
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))
