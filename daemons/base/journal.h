#pragma once

#include "base/bytes.h"
#include "base/clock.h"

/* sd_journal_send() waits for as long as journald does not read. This keeps a bounded backlog instead, which
 * the thread's default event loop sends on. @entry is in the journal's native protocol. */
void journal_send(Bytes entry);
/* Before the process ends: gives journald a moment to take the backlog. */
void journal_finish(void);
