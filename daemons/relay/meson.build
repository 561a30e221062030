relay = declare_dependency(
  link_with: static_library(
    'relay',
    'api.c',
    'backup-bus.c',
    'drain.c',
    'health.c',
    'manager.c',
    'manager-bus.c',
    'route.c',
    'router.c',
    'server.c',
    'service.c',
    'store.c',
    'strangers.c',
    'streams.c',
    'tls-setup.c',
    dependencies: net,
  ),
  dependencies: net,
)
programs += {'name': 'nfltr-relay', 'main': files('main.c'), 'dependency': relay}
