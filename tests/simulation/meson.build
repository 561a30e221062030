# Each daemon's real files and their stand-ins. They are built again here because the daemons share names.
simulated = {
  'hub': [
    ['budget', 'calendar', 'constraints', 'delivery', 'doubt', 'engine', 'event-store', 'events', 'feeds', 'hooks',
      'inspection', 'links', 'manager', 'model', 'monitor-store', 'monitors', 'page', 'petitions', 'placement',
      'reconcile', 'requests', 'retention', 'schedules', 'sessions', 'silence', 'store', 'store-load', 'store-schema',
      'story', 'triggers', 'views'],
    files('hub.c', 'inspectors.c', 'jobs.c', 'observer.c', 'readers.c', 'triggers.c', 'watchers.c'),
  ],
  'node': [
    ['approvals', 'berths', 'credential', 'forward', 'hubs', 'inspection', 'job', 'ledger', 'manager', 'pauses', 'policy', 'spool-reader', 'store', 'story', 'watchdog', 'worker'],
    files('agent.c', 'files.c', 'launcher.c', 'node.c', 'sights.c'),
  ],
  'relay': [
    ['api', 'blob-headers', 'blob-service', 'drain', 'feed', 'listing', 'mailbox', 'mailbox-hooks', 'mailbox-service', 'mailbox-tables', 'presence-service', 'route',
      'router', 'server', 'strangers', 'streams', 'webhook', 'webhook-service'],
    files('blob-audit.c', 'mail.c', 'pool.c', 'relay.c', 'scripts.c'),
  ],
}

simulated_objects = []
foreach daemon, parts : simulated
  sources = parts[1]
  foreach name : parts[0]
    sources += files('../../daemons' / daemon / name + '.c')
  endforeach

  # Few enough settled agents for a short history to archive some, and little enough room for it to hold a monitor up.
  arguments = ['-DSETTLED_AGENTS_KEPT=1', '-DARCHIVE_BATCH=2', '-DMONITOR_WINDOW=6', '-DSPOOL_CUT_SIZE=32']
  foreach name : ['manager_init', 'manager_done', 'manager_serve_bus', 'store_open', 'store_load', 'store_writes']
    arguments += '-D@0@=@1@_@0@'.format(name, daemon)
  endforeach
  simulated_objects += static_library('simulated-' + daemon, sources, c_args: arguments, dependencies: net).extract_all_objects(recursive: false)
endforeach

blob_sources = files('filesystem.c')
foreach name : ['change', 'disk', 'reader', 'store']
  blob_sources += files('../../daemons/relay/blob-' + name + '.c')
endforeach
# A small blob is written in several batches too.
arguments = ['-include', meson.current_source_dir() / 'filesystem.h', '-DBATCH_SIZE=64']
simulated_objects += static_library('simulated-blobs', blob_sources, c_args: arguments, dependencies: net).extract_all_objects(recursive: false)

simulate = executable(
  'simulate',
  'absent.c',
  'audit.c',
  'dice.c',
  'disk.c',
  'faults.c',
  'host.c',
  'loop.c',
  'main.c',
  'network.c',
  'report.c',
  'trust.c',
  objects: simulated_objects,
  dependencies: member,
)
