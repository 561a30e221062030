"""Each safeguard, the edits that take it out of the daemons, and what the audit must then say."""

from collections import namedtuple

Edit = namedtuple("Edit", "file old new")
Safeguard = namedtuple("Safeguard", "name verdict edits")

TWICE = "launched twice|reached a harness twice"
LOST = "was lost"
STUCK = "has not ended"
BLAMED = "nothing happened to its node"


def safeguard(name, verdict, *edits):
    return Safeguard(name, verdict, [Edit(*edits[i:][:3]) for i in range(0, len(edits), 3)])


SAFEGUARDS = [
    safeguard(
        "the hub commits before it answers",
        LOST,
        "hub/manager.c",
        "gate_hold(m->gate, release_reply, held);",
        "release_reply(held, NULL);",
    ),
    safeguard(
        "the hub commits before it acknowledges",
        LOST,
        "hub/links.c",
        "outlet_send(&l->outlet, message, m->gate, gate_hold);",
        "if (l->outlet.channel) channel_send(l->outlet.channel, message);",
    ),
    safeguard(
        "the node commits before it launches",
        TWICE,
        "node/worker.c",
        "gate_hold(m->gate, release_launch, ticket_new(m, turn));",
        "release_launch(ticket_new(m, turn), NULL);",
    ),
    safeguard("a commit is synced", LOST, "base/database.c", "synchronous = FULL", "synchronous = NORMAL"),
    safeguard(
        "what a dead process left unsynced is synced at start-up",
        f"{LOST}|came again",
        "base/database.c",
        "                recover(db);",
        "                db->is_recovered = true;",
    ),
    safeguard(
        "a full disk makes the hub forget what it could not store",
        f"{LOST}|{STUCK}",
        "hub/manager.c",
        "m->db, on_rollback, m);",
        "m->db, NULL, m);",
    ),
    safeguard(
        "a request id is remembered",
        "two agents|reached a harness twice",
        "hub/requests.c",
        "e->writes->save_request(e->store, hub, id, request, e->now);",
        ";",
    ),
    safeguard(
        "a turn moves only after a refusal",
        TWICE,
        "hub/reconcile.c",
        "void engine_node_disconnected(Engine *e, Node *node) {",
        """void engine_node_disconnected(Engine *e, Node *node) {
                 TAILQ_FOREACH_SAFE(t, &node->turns, node_link) if (t->state == TURN_PLACED) {
                     turn_set_node(t, NULL, false); turn_set_state(&e->model, t, TURN_QUEUED); }""",
    ),
    safeguard(
        "a refusal holds for its attempt",
        TWICE,
        "node/ledger.c",
        "dispatch->attempt <= entry.attempt",
        "false",
    ),
    safeguard(
        "a stop leaves a tombstone",
        "after its node had said that it never would",
        "node/ledger.c",
        "entry->state = ENTRY_TOMBSTONE;",
        "",
    ),
    safeguard(
        "the ledger remembers a turn that is over",
        TWICE,
        "node/ledger.c",
        "turn->entry.state = ENTRY_DONE;",
        "turn->entry.state = ENTRY_REFUSED; turn->entry.attempt = 0;",
    ),
    safeguard(
        "a new ledger id ends the old ledger's turns",
        TWICE,
        "hub/reconcile.c",
        "!streq(owed->ledger_id, node->ledger_id)",
        "false",
    ),
    safeguard(
        "a doubtful turn waits for every node's report",
        TWICE,
        "hub/doubt.c",
        "turn->is_doubtful && e->is_in_doubt",
        "false",
    ),
    safeguard(
        "a doubtful turn is given up with a node that is lost",
        TWICE,
        "hub/silence.c",
        "suspect_turns_of(e, node);",
        "",
    ),
    safeguard(
        "a doubtful turn is given up with a ledger that is gone",
        TWICE,
        "hub/reconcile.c",
        "!streq(node->ledger_id, report->ledger_id)",
        "false",
    ),
    safeguard(
        "a stamp gives an old store away",
        TWICE,
        "hub/doubt.c",
        "take_stamp(e, stamp);\n                suspect_turns_of(e, NULL);",
        "take_stamp(e, stamp);",
    ),
    safeguard(
        "a lost worker's brief is not sent again",
        TWICE,
        "hub/requests.c",
        "!turn->usage.cost_unreported",
        "true",
    ),
    safeguard(
        "events are taken by their numbers",
        "has a gap or a repeat",
        "hub/events.c",
        "events->events[i]->number == turn->last_event + 1",
        "true",
        "hub/engine.c",
        "dispatch.after_event = turn->last_event;",
        "",
    ),
    safeguard(
        "the first outcome is final",
        "two outcomes",
        "hub/engine.c",
        "filled.is_superseded = turn->state == TURN_ENDED;",
        "",
    ),
    safeguard(
        "a late outcome is still delivered",
        LOST,
        "hub/silence.c",
        "lose_turn(e, turn, false,",
        "lose_turn(e, turn, true,",
    ),
    safeguard(
        "a completion is leased to one reader",
        "Two readers",
        "hub/delivery.c",
        "completion_set_lessee(c, w->client);",
        "",
    ),
    safeguard(
        "a lease is stored",
        "unmarked",
        "hub/delivery.c",
        "true);\n                e->writes->save_completion(e->store, c);",
        "true);",
    ),
    safeguard(
        "only an acknowledgement consumes",
        LOST,
        "hub/delivery.c",
        "completion_set_lessee(c, w->client);",
        "completion_set_consumed(c, true);",
    ),
    safeguard(
        "an acknowledgement is stored",
        "came again after",
        "hub/delivery.c",
        "true);\n        e->writes->save_completion(e->store, c);",
        "true);",
    ),
    safeguard(
        "an old epoch is refused",
        "fenced session",
        "hub/delivery.c",
        "(a->epoch != 0 && a->epoch < hub->epoch)",
        "false",
    ),
    safeguard(
        "a silent node is lost",
        STUCK,
        "hub/silence.c",
        "if (e->relay_since == 0)\n                return;",
        "return;",
    ),
    safeguard(
        "silence counts only while the relay is heard",
        BLAMED,
        "hub/silence.c",
        "MAX(node->last_heard, e->relay_since) + grace",
        "(node->last_heard ?: e->relay_since) + grace",
    ),
    safeguard("an announced absence gets more time", BLAMED, "hub/reconcile.c", "node->is_away = true;", ""),
    safeguard(
        "a dead connection is noticed in time",
        BLAMED,
        "net/uplink.c",
        "#define ANSWER_TIMEOUT (6 *",
        "#define ANSWER_TIMEOUT (40 *",
    ),
    safeguard("a frozen worker is killed", STUCK, "node/watchdog.c", "!files_has_unread(&w->files)", "true"),
    safeguard(
        "a worker that cannot be killed is given up",
        STUCK,
        "node/watchdog.c",
        "worker_abandon(w, &why);",
        ";",
    ),
    safeguard(
        "a hook's cursor shares a commit with its events",
        "item . came twice",
        "hub/hooks.c",
        " || hook->cursor != before",
        "",
    ),
    safeguard(
        "a hook's envelope is acknowledged after the commit",
        "item . was lost",
        "hub/feeds.c",
        "gate_hold(m->gate, release_poke, m);",
        "release_poke(m, NULL);",
    ),
    safeguard(
        "a hook's repeated delivery is dropped",
        "item . came twice",
        "relay/mailbox.c",
        "all->storage->put_receipt(all->userdata, box, &receipt);",
        ";",
    ),
    safeguard(
        "a presence cursor from another relay process is reset",
        "Presence has missed",
        "relay/feed.c",
        "if (!rest || *rest != '-')",
        "if (!rest) { *ret_revision = feed->revision; return 0; } if (*rest != '-')",
    ),
    safeguard(
        "a schedule's run shares a commit with its next time",
        "item . came twice",
        "hub/schedules.c",
        "e->writes->save_schedule(e->store, s, false);",
        ";",
    ),
    safeguard(
        "a hook's event stays acknowledged",
        "item . came again",
        "hub/store.c",
        "return save_event(db, c);",
        "return;",
    ),
    safeguard(
        "a monitor's cursor shares a commit with its lines",
        "monitor . came twice",
        "hub/monitors.c",
        "e->writes->save_monitor(e->store, m, false);\n        serve_waiters(",
        "serve_waiters(",
    ),
    safeguard(
        "a monitor's spool keeps what its hub has not committed",
        "monitor .* was lost",
        "node/forward.c",
        "w->next_start.event <= pull->after_event",
        "true",
    ),
    safeguard(
        "a restored hub ends the monitors that it does not know",
        STUCK,
        "hub/monitors.c",
        "send_archive(e, node, report->open_turns[i]->agent_id);",
        ";",
    ),
]
