#pragma once

#include <syslog.h>

/* Constant, MESSAGE_ID, priority, and the subject and text of its catalog entry. An id never changes. */
/* clang-format off */
#define LOG_EVENT_CATALOGUE(X) \
        X(INVITED, "aea9b0460b4a4061aafd75d2f38e9968", LOG_NOTICE, "A machine was invited", \
          "Whoever has the token can join the fleet under that name until it expires. `nfltrctl revoke NAME` withdraws it.") \
        X(JOINED, "79c434b844064c2a847eb6ea65663dcf", LOG_NOTICE, "A machine joined the fleet", \
          "The relay has recorded its key, or the owner has certified it. If you did not expect it, run `nfltrctl revoke NAME` on the owner.") \
        X(REVOKED, "328e15a79d2b417c8172de84f93a16c3", LOG_NOTICE, "A machine was revoked", \
          "Its key or invitation is worthless from now on. It needs a new invitation to come back.") \
        X(PAIRED, "e313d281ed36428fbd761da3c4254fdc", LOG_NOTICE, "A device was paired with the hub", \
          "It can see agents and results, and do what RemoteMode= allows. If you did not expect it, run `nfltrctl devices --revoke ID`.") \
        X(UNPAIRED, "170cde77b5c24052abbf042eae61dfe3", LOG_NOTICE, "A device is no longer paired", \
          "The hub takes nothing more from it, and tells it nothing. `nfltrctl pair` pairs it again.") \
        X(SHARED, "4f7d0c3a92be4e6f8a15d7c2b6e09a31", LOG_NOTICE, "A server was given a public address", \
          "The message has only the start of the share's name, which is a secret. `nfltrctl shares` on that machine shows the rest.") \
        X(UNSHARED, "9b2e61f4c07d4a58b3f9e8a1d54c7260", LOG_NOTICE, "A share has ended", \
          "It has expired or was removed, or the command that held it has ended. Requests that were under way are cut.") \
        X(SPAWNED, "508a556a78d94389b869794b8da564c6", LOG_INFO, "An agent was spawned", \
          "The hub has committed the request. `journalctl NFLTR_AGENT_ID=ID` follows the agent, and `nfltrctl show ID` shows its result.") \
        X(INSTRUCTED, "ed245971fb114c1c885b94d861baf483", LOG_INFO, "An agent was sent a message, or asked to stop", \
          "The hub has committed the request. The text stays out of the journal.") \
        X(PLACED, "d845cc002cad4b2d988b62eea85b86ee", LOG_INFO, "A turn was given to a node", \
          "The story goes on in that node's journal, under the same NFLTR_AGENT_ID. If the node refuses, the hub places the turn again or fails it.") \
        X(LAUNCHED, "c812a030fb3a4deeac21e63ebf9204a0", LOG_INFO, "A node is starting a turn", \
          "The node has committed the turn, and will never start it a second time.") \
        X(ENDED, "b2c4e356f5bb4584bc1d4db4773f4acb", LOG_INFO, "A turn ended", \
          "NFLTR_REASON holds the error code, if any. `nfltrctl show ID` on the hub has the answer or the error's text.") \
        X(DELIVERED, "d8a5171d30334169a70f2a3426b4eba4", LOG_INFO, "A result was collected", \
          "A client has acknowledged the completion, so no wait returns it again.") \
        X(TUNNEL_MADE, "a90dad2bc28d48f9b82470305ac4d625", LOG_NOTICE, "A service was exposed, or a port forwarded", \
          "The message says who may reach it, or where it listens. `nfltrctl tunnels` lists and removes them.") \
        X(TUNNEL_REMOVED, "cd3505365dc64c918abaca465094f741", LOG_NOTICE, "A tunnel was removed", \
          "Its open connections were reset.") \
        X(PETITIONED, "6c0f4be19d7a4b1e9a52c3d07e8f41a6", LOG_NOTICE, "Something waits for the owner", \
          "A session has a question or wants a grant, or an agent is paused. `nfltrctl answer` and `nfltrctl approve` show it.") \
        X(DECIDED, "b97d21e50a6c4f83b4e1a8c69f3d5072", LOG_NOTICE, "The owner has answered, approved or denied", \
          "Or nobody did in time, which counts as a denial. The text stays out of the journal.") \
        X(REFUSED, "33a6e946f25246f8a89a55138d5313e2", LOG_WARNING, "A request was refused", \
          "Nothing was started or changed. NFLTR_REASON holds the error code, and the caller was told the remedy.") \
        X(DENIED, "d1104ba4263446288689816935373eba", LOG_WARNING, "Access was denied", \
          "The caller lacks a valid key, token, role or polkit grant. Anyone who can reach the daemon can cause this record. A revoked machine causes it until it is stopped.") \
        X(RELOADED, "412f18e807d048418a4b330962317100", LOG_INFO, "New settings or a new certificate are in use", \
          "Turns and connections that had begun go on as they were.") \
        X(RELOAD_FAILED, "c0f1504a29e14c2386fa492df8246c1d", LOG_ERR, "New settings or a new certificate were refused", \
          "The daemon goes on with what it had, but would not start again like this. Correct the file that the message names, and reload.") \
        X(LEFT_OUT, "a0a7a5e633a14e6caab945de34337c00", LOG_WARNING, "Records were left out", \
          "Either refusals came faster than 30 a minute, or the journal fell more than 4 MiB behind. The message gives the number.")
/* clang-format on */

typedef enum LogEvent {
        EVENT_NONE,
#define X(constant, ...) EVENT_##constant,
        LOG_EVENT_CATALOGUE(X)
#undef X
} LogEvent;
