import pytest

from support import hosts
from support.installed import Account


@pytest.fixture
def suite():
    """The hosts' release, or None for this machine's."""
    return None


@pytest.fixture
def network(suite):
    """Prints each host's journal at the end, which pytest shows if the test failed."""
    if reason := hosts.unavailable(suite):
        pytest.skip(reason)
    with hosts.Network(suite) as network:
        yield network
        for host in network.hosts.values():
            if host.is_running:
                print(f"--- {host.name}\n{host.journal('--lines=80')}")


@pytest.fixture
def host(network):
    """Has the packages, and the users alice and bob, who have no privileges."""
    (host,) = network.boot("host")
    host.install()
    host.add_user("alice")
    host.add_user("bob")
    return host


@pytest.fixture
def root(host):
    """The host is a whole fleet of system units."""
    return Account(host).set_up()


@pytest.fixture(params=["system", "user"])
def operator(host, request):
    """Has made the host a whole fleet: root with system units, or alice with her own."""
    return Account(host, "alice" if request.param == "user" else None).set_up()
