launcher = declare_dependency(
  link_with: static_library(
    'launcher',
    'account.c',
    'child.c',
    'claude.c',
    'command.c',
    'confine.c',
    'keeper.c',
    'launch.c',
    'operation.c',
    'places.c',
    'process.c',
    'removers.c',
    'request.c',
    'root.c',
    'sandbox.c',
    'scope.c',
    'server.c',
    'spare.c',
    'view.c',
    'workspace.c',
    dependencies: [base, seccomp],
  ),
  dependencies: [base, seccomp],
)

programs += {'name': 'nfltr-launcher', 'main': files('main.c'), 'dependency': launcher}
