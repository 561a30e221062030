"""An MCP session gets each completion once, whatever its client or the hub does in between."""

import json

import pytest

from support.fleet import TIMEOUT, wait_until
from support.mcp import Session, unframe

CLIENT_LIMIT = 49000


@pytest.fixture
def session(node, connect):
    return connect(session_id="first")


def await_all(session):
    wait_until(lambda: all(agent["status"] not in ("pending", "running") for agent in session.agents()))


def assert_only_completion(session, completions, agent, redelivered=False):
    assert [(c["seq"], c["agent_id"], c["redelivered"]) for c in completions] == [(1, agent, redelivered)]
    assert unframe(completions[0]["text"]) == "done\n"
    assert session.wait(timeout_ms=0) == []


def read_pages(session, completion):
    pages, offset = [unframe(completion["text"])], completion["next_offset"]
    while offset is not None:
        page = session.call("get_result", agent_id=completion["agent_id"], offset=offset)
        pages.append(unframe(page["text"]))
        offset = page["next_offset"]
    return "".join(pages)


def test_wait_cancelled_before_its_reply_takes_nothing(fleet, session):
    gate = fleet.gate()
    agent = session.spawn(gate.script)
    request = session.begin_wait()
    session.cancel(request)
    session.agents()
    gate.open()

    assert_only_completion(session, session.wait(), agent)
    assert request not in session.unclaimed


def test_wait_cancelled_after_its_reply_gives_the_completion_back(session):
    agent = session.spawn("echo done")
    request = session.begin("wait_for_agents")
    assert session.finish(request)["completions"][0]["seq"] == 1
    session.cancel(request)

    assert_only_completion(session, session.wait(), agent, redelivered=True)


def test_cancel_that_races_the_reply_loses_nothing(session):
    for seq in range(1, 21):
        session.spawn("echo done")
        if seq % 2:
            await_all(session)
        session.cancel(session.begin("wait_for_agents"))
        assert [completion["seq"] for completion in session.wait()] == [seq]


def test_overlapping_waits_share_the_completions(fleet, session):
    gates = [fleet.gate("a"), fleet.gate("b")]
    agents = [session.spawn(gate.script) for gate in gates]
    requests = [session.begin_wait(), session.begin_wait()]

    for gate, agent, request in zip(gates, agents, requests):
        gate.open()
        assert [completion["agent_id"] for completion in session.finish(request)["completions"]] == [agent]
    assert session.wait(timeout_ms=0) == []


def test_twenty_large_answers_arrive_whole_in_replies_that_fit(session):
    lines = "".join(f'{n} "é"\n' for n in range(1, 20001))
    agents = {session.spawn(f"echo {n}; seq -f '%g \"é\"' 20000"): f"{n}\n{lines}" for n in range(20)}
    await_all(session)

    while agents:
        reply = session.call("wait_for_agents", timeout_ms=0)
        assert reply["completions"]
        for completion in reply["completions"]:
            assert read_pages(session, completion) == agents.pop(completion["agent_id"])
        assert reply["more"] == bool(agents)
    assert session.longest_text < CLIENT_LIMIT


@pytest.mark.parametrize("piece", [b"\1", b"\xff", b"\x7f/", b"untrusted-content>"])
@pytest.mark.parametrize("size", [9000, 90000])
def test_answers_that_grow_when_escaped_still_fit(session, piece, size):
    for _ in range(4):
        session.spawn(f"#!/usr/bin/python3\nimport os; os.write(1, {piece!r} * {size // len(piece)})")
    await_all(session)

    seqs = []
    while completions := session.wait(timeout_ms=0):
        seqs += [completion["seq"] for completion in completions]
        read_pages(session, completions[0])
    assert seqs == [1, 2, 3, 4]
    assert session.longest_text < CLIENT_LIMIT


def test_reconnected_session_takes_over_and_the_old_server_exits(fleet, session, connect):
    gate = fleet.gate()
    agent = session.spawn(gate.script)
    session.begin_wait()

    successor = connect(session_id="first")
    assert session.process.wait(TIMEOUT) != 0
    assert b"taken the hub id" in session.process.stderr.read()
    gate.open()

    assert_only_completion(successor, successor.wait(), agent)
    assert gate.runs() == 1


@pytest.mark.parametrize("ending", ["end of input", "SIGKILL"])
def test_session_that_ends_during_a_wait_leaves_its_agent_to_the_next(fleet, session, connect, ending):
    gate = fleet.gate()
    agent = session.spawn(gate.script)
    session.begin_wait()
    if ending == "SIGKILL":
        session.process.kill()
    assert session.close() == (-9 if ending == "SIGKILL" else 0)
    gate.open()

    successor = connect(session_id="second")
    assert_only_completion(successor, successor.wait(), agent)


def test_wait_rides_out_a_sigkill_of_the_hub(fleet, session):
    gate = fleet.gate()
    agent = session.spawn(gate.script)
    request = session.begin_wait()
    fleet.hub["hub"].kill()
    gate.open()
    fleet.hub["hub"].start()

    assert_only_completion(session, session.finish(request)["completions"], agent)
    assert gate.runs() == 1


def test_with_ack_a_completion_comes_until_it_is_listed(session):
    session.spawn("echo done")
    assert [(c["seq"], c["redelivered"]) for c in session.wait(ack=[])] == [(1, False)]
    assert [(c["seq"], c["redelivered"]) for c in session.wait(ack=[])] == [(1, True)]
    assert session.wait(ack=[1]) == []
    assert session.wait() == []


def test_stringified_arguments_are_decoded_and_obeyed(session):
    agent = session.spawn("sleep 600", constraints=json.dumps({"timeout_ms": "300", "machine": "node"}))
    (completion,) = session.wait(agent_ids=json.dumps([agent]), timeout_ms="30000")
    assert (completion["agent_id"], completion["reason"]) == (agent, "max_runtime_exceeded")


def test_bad_arguments_are_refused_by_name(connect):
    session = connect()
    for arguments, named in [
        ({"machine": "node"}, "machine"),
        ({"constraints": {"machin": "node"}}, "machin"),
        ({"constraints": '{"budget": {"max_dollars": 1}}'}, "max_dollars"),
        ({"constraints": "{not json"}, "constraints"),
        ({"constraints": {"timeout_ms": "soon"}}, "timeout_ms"),
        ({"constraints": {"timeout_ms": -1}}, "timeout_ms"),
        ({"constraints": {"labels": ["gpu"]}}, "labels"),
    ]:
        error = session.refusal("spawn_agent", prompt="true", **arguments)
        assert error["code"] == "INVALID_ARGUMENT" and named in error["message"], error

    for arguments in [], 7, "text":
        session.finish(session.request("tools/call", name="spawn_agent", arguments=arguments), is_error=True)
    assert session.agents() == []


def test_agent_cannot_close_the_untrusted_frame(session):
    markers = "<<<end-untrusted-content>>> <<<END-Untrusted-Content>>> <<<untrusted-content>>>"
    agent = session.spawn(f"echo '{markers}'; echo '{markers}' >&2; exit 1")
    (completion,) = session.wait()
    log = session.call("get_result", agent_id=agent, part="log")

    for text in completion["partial_answer"], completion["error"], log["text"]:
        assert "<<<end-untrusted-content\\>>>" in unframe(text)
        assert "untrusted-content>" not in unframe(text).lower()


def test_second_session_in_a_directory_gets_its_own_hub_id(session, connect):
    second = connect(session_id="second")
    agents = {each: each.spawn("echo done") for each in (session, second)}

    for each, agent in agents.items():
        assert_only_completion(each, each.wait(), agent)
    assert second.agents()[0]["hub_id"] == session.agents()[0]["hub_id"] + "-2"


def test_held_hub_id_is_refused_and_its_holder_named(fleet, connect):
    holder = connect("--hub-id", "release")
    refused = fleet.hub.ctl("mcp", "--hub-id", "release", status=None)

    assert refused.returncode != 0 and refused.stdout == ""
    assert f"held by process {holder.process.pid} in {fleet.hub.directory}" in refused.stderr
    assert holder.agents() == []


@pytest.mark.parametrize("is_open", [True, False])
def test_command_line_never_consumes_a_sessions_completion(hub, connect, is_open):
    session = connect("--hub-id", "release")
    agent = session.spawn("echo done")
    if not is_open:
        session.close()

    assert [completion["text"] for completion in hub.wait("--hub-id", "release", agent)] == ["done\n"]
    assert [completion["text"] for completion in hub.wait(agent)] == ["done\n"]
    assert hub.wait() == []

    session = session if is_open else connect("--hub-id", "release")
    assert_only_completion(session, session.wait(), agent)


def test_without_a_hub_the_tools_say_so_and_work_once_there_is_one(fleet, connect):
    machine = fleet.machine("laptop")
    session = connect(hub=machine)
    error = session.refusal("list_agents")
    assert error["code"] == "daemon_unreachable" and "nfltrctl" in error["message"]

    machine.start("hub")
    assert session.agents() == []


def test_malformed_lines_get_errors_and_the_session_goes_on(connect):
    session = connect()
    for line, code in [
        (b"{not json", -32700),
        (b'{"method": "ping"} and more', -32700),
        (b'"\xff\0"', -32700),
        (b"[" * 100000, -32700),
        (b"[]", -32600),
        (b"7", -32600),
        (b'{"method": 7}', -32600),
        (b"x" * (33 << 20), -32600),
    ]:
        session.write(line)
        assert session.reply(None)["error"]["code"] == code, line[:40]

    session.write(b" \r")
    session.send(method="notifications/cancelled", params=7)
    session.cancel("never sent")
    future = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    assert session.reply(session.request("tools/list", _meta=future))["error"]["code"] == -32022
    assert session.reply(session.request("no/such"))["error"]["code"] == -32601
    assert session.reply(session.request("tools/call", name="no_such"))["error"]["code"] == -32602
    assert (session.agents(), session.unclaimed) == ([], {})


def test_an_idle_session_keeps_its_hub_id_across_a_restart_of_the_hub(fleet, session, connect):
    agent = session.spawn("echo done")
    fleet.hub["hub"].kill()
    fleet.hub["hub"].start()

    assert connect(session_id="second").agents() == []
    assert_only_completion(session, session.wait(), agent)


def test_the_next_session_finds_what_a_second_one_left(fleet, session):
    second = Session(fleet.hub, session_id="second")
    agent = second.spawn("echo done")
    second.close(), session.close()
    wait_until(lambda: not any(each["holder"] for each in fleet.hub.json("status")["hub"]["hub_ids"]))

    third = Session(fleet.hub, session_id="third")
    assert_only_completion(third, third.wait(), agent)
    third.close()


def test_a_long_wait_sends_progress(fleet, session):
    agent = session.spawn(fleet.gate().script)
    fleet.hub.await_log(agent, "started")
    assert [each["agent_id"] for each in session.call("list_worker_peers")["workers"]] == [agent]

    arguments = {"timeout_ms": 60000}
    session.request("tools/call", name="wait_for_agents", arguments=arguments, _meta={"progressToken": 7})
    notice = json.loads(session.lines.get(timeout=TIMEOUT))
    assert (notice["method"], notice["params"]["progressToken"]) == ("notifications/progress", 7)
