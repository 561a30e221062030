"""The ways back from a lost owner that docs/backup.md gives, with real units."""

from support.installed import Account


def test_system_units_are_restored_as_user_units_and_back(host, root):
    alice, agent = Account(host, "alice"), root.json("spawn", "--wait", "echo kept")["agent_id"]
    assert alice.run("nfltrctl backup /home/alice/stolen", status=3).stderr
    root.run("nfltrctl backup /root/backup && install -o alice -m 600 /root/backup /home/alice")

    root.systemctl("disable", "--now", "nfltr-hub", "nfltr-relay", "nfltr-hub.socket", "nfltr-relay.socket")
    alice.run("nfltrctl restore /home/alice/backup")
    assert "kept" in alice.run(["nfltrctl", "show", agent]).stdout
    assert alice.answer("echo hers") == "hers\n"
    assert "127.0.0.1:7443" in host.run("ss -ltn").stdout
    alice.systemctl("disable", "--now", "nfltr-hub", "nfltr-relay", "nfltr-hub.socket", "nfltr-relay.socket")

    root.run("nfltrctl restore --force /root/backup")
    assert root.answer("echo again") == "again\n"
    assert host.run("stat -c %U /var/lib/nfltr/hub/identity").stdout == "nfltr-hub\n"


def test_a_node_joins_a_new_fleet_when_the_owner_is_lost_without_a_backup(host, root):
    alice, _ = Account(host, "alice"), root.start()
    root.systemctl("disable", "--now", "nfltr-hub", "nfltr-hub.socket")

    alice.run("nfltrctl hub join -", stdin=root.run("nfltrctl relay init --account second").stdout)
    token = alice.run("nfltrctl invite build1").stdout
    root.run("nfltrctl node abort --no-wait")
    root.run("nfltrctl node join -", stdin=token)
    root.run("nfltrctl node resume")
    assert alice.answer("echo mine") == "mine\n"
