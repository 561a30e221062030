# Load generators for tools/bench.
executable('mailbox-load', 'mailbox-load.c', dependencies: net)
