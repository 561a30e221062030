hub = declare_dependency(
  link_with: static_library(
    'hub',
    'agent-bus.c',
    'constraints.c',
    'delivery.c',
    'engine.c',
    'hub-bus.c',
    'links.c',
    'manager-bus.c',
    'manager.c',
    'model.c',
    'owner.c',
    'placement.c',
    'reconcile.c',
    'store.c',
    'tools.c',
    'views.c',
    dependencies: net,
  ),
  dependencies: net,
)
programs += {'name': 'nfltr-hub', 'main': files('main.c'), 'dependency': hub}
