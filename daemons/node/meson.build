node = declare_dependency(
  link_with: static_library(
    'node',
    'berths.c',
    'forward.c',
    'helper.c',
    'hubs.c',
    'job.c',
    'launcher-client.c',
    'ledger.c',
    'manager-bus.c',
    'manager.c',
    'offer.c',
    'preparation.c',
    'spool-reader.c',
    'store.c',
    'watchdog.c',
    'worker-files.c',
    'worker.c',
    dependencies: net,
  ),
  dependencies: net,
)
programs += {'name': 'nfltr-node', 'main': files('main.c'), 'dependency': node}
