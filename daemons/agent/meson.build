# The worker starts once for every turn, so it stays clear of the parts of base that would load libsystemd.
agent = declare_dependency(
  link_with: static_library(
    'agent',
    'claude.c',
    'claude-guard.c',
    'claude-lines.c',
    'claude-log.c',
    'claude-session.c',
    'claude-stream.c',
    'claude-usage.c',
    'clone.c',
    'disk.c',
    'edits.c',
    'input.c',
    'lines.c',
    'look.c',
    'monitor.c',
    'plumbing.c',
    'process.c',
    'script.c',
    'snapshot.c',
    'spool.c',
    'state.c',
    'turn.c',
    'worker.c',
    'workspace.c',
    dependencies: base,
  ),
  dependencies: base,
)

programs += {'name': 'nfltr-agent', 'main': files('main.c'), 'dependency': agent}
