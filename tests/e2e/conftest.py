import pytest

from support.fleet import Fleet
from support.messages_api import MessagesApi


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
