cmocka = dependency('cmocka')

# The hub and the node give their stores the same names, so the node's is built again under others.
node_rig = static_library(
  'node-rig',
  'node-rig.c',
  'rig.c',
  '../../daemons/node/store.c',
  c_args: ['-Dstore_open=node_store_open', '-Dstore_load=node_store_load', '-Dstore_writes=node_store_writes'],
  dependencies: net,
)
rigs = declare_dependency(
  link_with: [static_library('hub-rig', 'hub-rig.c', dependencies: net), node_rig],
  include_directories: '.',
  dependencies: [hub, node],
)

mailbox_rig = declare_dependency(
  link_with: static_library('mailbox-rig', 'mailbox-rig.c', dependencies: net),
  include_directories: '.',
  dependencies: relay,
)

device_rig = declare_dependency(
  link_with: static_library('device-rig', 'device-rig.c', dependencies: net),
  include_directories: '.',
  dependencies: hub,
)

link_rig = declare_dependency(
  link_with: static_library('link-rig', 'link-rig.c', dependencies: net),
  dependencies: net,
)

# test-NAME.c, and the code that it tests.
unit_tests = {
  'blob-pool': relay,
  'bytes': base,
  'calendar': hub,
  'claude-stream': agent,
  'config': base,
  'connector': declare_dependency(link_args: '-Wl,--wrap=getaddrinfo,--wrap=pthread_create', dependencies: net),
  'devices': device_rig,
  'engine': rigs,
  'feed': relay,
  'gate': base,
  'http2-memory': net,
  'json': base,
  'launcher-rules': launcher,
  'ledger': rigs,
  'lines': agent,
  'link': link_rig,
  'mailbox': mailbox_rig,
  'monitors': rigs,
  'parse': net,
  'petitions': rigs,
  'poller': net,
  'proxy': net,
  'relay-limits': [relay, member],
  'repository': base,
  'router': relay,
  'tool-policy': agent,
  'triggers': rigs,
  'worker-spool': agent,
}

foreach name, code : unit_tests
  test(name, executable('test-' + name, 'test-' + name + '.c', dependencies: [cmocka, code]))
endforeach
