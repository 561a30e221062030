ctl_dependencies = [base, smartcols]

ctl = declare_dependency(
  link_with: static_library(
    'ctl',
    'agents.c',
    'bundle.c',
    'cli.c',
    'client.c',
    'config-edit.c',
    'edits.c',
    'join.c',
    'lists.c',
    'local-work.c',
    'mcp-calls.c',
    'mcp-frame.c',
    'mcp.c',
    'node-options.c',
    'send.c',
    'setup.c',
    'snapshot.c',
    'status.c',
    'units.c',
    'up.c',
    'wait.c',
    include_directories: '..',
    dependencies: ctl_dependencies,
  ),
  include_directories: '..',
  dependencies: ctl_dependencies,
)
programs += {
  'name': 'nfltrctl',
  'main': files('main.c'),
  'dependency': ctl,
  'install_dir': get_option('bindir'),
}
