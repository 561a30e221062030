"""What systemctl does to the daemons and to the agents' scopes."""

from support.installed import scope_of

DAEMONS = ["nfltr-relay", "nfltr-hub", "nfltr-launcher", "nfltr-node"]


def assert_ran_once(account, agent):
    completion = account.completion(agent)
    assert (completion["state"], completion["text"]) == ("completed", "run\n")
    assert account.json("wait", status=None)["completions"] == []


def test_a_status_query_does_not_restart_a_stopped_node(operator):
    operator.systemctl("stop", "nfltr-node")

    assert operator.json("status", status=5)["node"]["running"] is False
    operator.busctl("introspect", "xyz.nfltr.Node1", "/xyz/nfltr/Node1", status=1)
    assert operator.systemctl("is-active", "nfltr-node", status=3) == "inactive"

    operator.systemctl("start", "nfltr-node")
    assert operator.answer("echo back") == "back\n"


def test_no_restart_kill_or_upgrade_ends_an_agent(host, operator):
    agent = operator.start()
    operator.systemctl("restart", "nfltr-node")
    assert operator.answer("echo restarted") == "restarted\n"
    operator.systemctl("kill", "--signal=SIGKILL", *DAEMONS)
    assert operator.answer("echo killed") == "killed\n"

    before = operator.systemctl("show", "--property=MainPID", "nfltr-node")
    host.install()
    assert operator.systemctl("show", "--property=MainPID", "nfltr-node") != before
    assert operator.answer("echo upgraded") == "upgraded\n"

    operator.release(agent)
    assert_ran_once(operator, agent)


def test_a_result_that_the_node_never_saw_survives_a_crash_of_the_host(host, root):
    finished, unfinished = root.start(), root.start()
    root.systemctl("stop", "nfltr-node")
    root.release(finished)
    host.wait_until(f"! systemctl is-active {scope_of(finished)}")
    host.crash()
    host.boot()

    assert root.completion(unfinished)["reason"] == "node_lost"
    assert_ran_once(root, finished)


def test_stopping_a_scope_cancels_its_turn_alone(operator):
    stopped, other = operator.start(), operator.start()
    operator.systemctl("stop", scope_of(stopped))

    completion = operator.completion(stopped)
    assert (completion["state"], completion["reason"]) == ("cancelled", "stopped")
    operator.release(other)
    assert_ran_once(operator, other)


def test_a_shutdown_stops_the_scopes_in_good_order(host, operator):
    agent = operator.start()
    host.reboot()

    journal = host.journal("--output=cat")
    assert journal.index(f"Stopped {scope_of(agent)}") < journal.index("Stopping nfltr-node.service")
    completion = operator.completion(agent)
    assert (completion["state"], completion["reason"]) == ("cancelled", "stopped")


def test_each_of_many_turns_in_a_row_stays_in_its_own_scope(operator):
    """The launcher builds sandboxes for these ahead of time, and moves the worker that waits."""
    job = "sleep 0.005; echo $NFLTR_AGENT_ID $(grep -h ^0:: /proc/1/cgroup /proc/self/cgroup)"
    lines = operator.run(f"seq 30 | xargs -P 4 -I @ nfltrctl spawn --wait '{job}'").stdout.splitlines()

    assert len(lines) == 30
    for agent, worker, script in map(str.split, lines):
        assert worker == script and worker.endswith(f"/nfltr-agents.slice/{scope_of(agent)}")


def test_metrics_report_a_stopped_hub_and_do_not_start_it(operator):
    operator.systemctl("stop", "nfltr-hub")
    # As under cron.
    lines = operator.run(
        "env -u XDG_RUNTIME_DIR -u DBUS_SESSION_BUS_ADDRESS nfltrctl metrics"
    ).stdout.splitlines()
    assert {"nfltr_hub_up 0", "nfltr_node_up 1", "nfltr_relay_up 1"} <= set(lines)
    assert operator.systemctl("is-active", "nfltr-hub", status=3) == "inactive"


def test_the_hardened_relay_keeps_blobs_and_mail_through_a_kill(root):
    # So large that it goes in parts, and is written out while it arrives.
    root.run("head -c 24M /dev/urandom >/root/file && nfltrctl key add script -o /root/key")
    name = root.run("nfltrctl blob put /root/file").stdout.strip()
    seq = root.run("nfltrctl mailbox append builds ready").stdout.strip()
    assert root.systemctl("show", "--value", "--property=NRestarts", "nfltr-relay") == "0"
    pid = root.systemctl("show", "--value", "--property=MainPID", "nfltr-relay")
    loop, *writers = root.run(f"cut -d' ' -f19 $(ls -v /proc/{pid}/task/*/stat)").stdout.split()
    # The store's thread always yields to the loop, and those of blobs only while there is much routing.
    assert {int(each) - int(loop) for each in writers} == {0, 10}
    root.systemctl("kill", "--signal=SIGKILL", "nfltr-relay")

    root.run(f"nfltrctl blob get {name} --key-file /root/key -o /root/copy && cmp /root/file /root/copy")
    assert root.run("nfltrctl mailbox pull builds --max 1").stdout == "ready"
    root.run(f"nfltrctl mailbox ack builds {seq} && nfltrctl blob delete {name}")
    assert root.run(f"find {root.state}/relay/blobs -type f").stdout == ""
    assert root.systemctl("show", "--value", "--property=NRestarts", "nfltr-relay") == "1"
