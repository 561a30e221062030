# One template serves as both the system unit and the user unit. The lines that differ are filled in here.
fs = import('fs')
filters = fs.read('filters.conf').strip()
isolation = fs.read('isolation.conf').strip()

units = [
  'nfltr-agents.slice',
  'nfltr-hub.service',
  'nfltr-hub.socket',
  'nfltr-launcher.service',
  'nfltr-launcher.socket',
  'nfltr-node.service',
  'nfltr-node.socket',
  'nfltr-relay-control.socket',
  'nfltr-relay.service',
  'nfltr-relay.socket',
]

scopes = {
  'system': {
    'target': 'multi-user.target',
    'confinement': isolation + '\n\n' + filters,
    'launcher_privileges': fs.read('launcher-privileges.conf').strip(),
    'node_home': 'StateDirectory=nfltr/node-home',
    'launcher_client': 'SocketUser=nfltr-node',
  },
  'user': {
    'target': 'default.target',
    'confinement': filters,
    'launcher_privileges': '',
    'node_home': '',
    'launcher_client': '',
  },
}

foreach scope, values : scopes
  foreach unit : units
    install_data(
      configure_file(
        input: unit + '.in',
        output: scope + '-' + unit,
        configuration: values + {'scope': scope, 'libexecdir': libexecdir},
      ),
      rename: unit,
      install_dir: prefix / 'lib/systemd' / scope,
    )
  endforeach
endforeach

install_data('sysusers.conf', rename: 'nfltr.conf', install_dir: prefix / 'lib/sysusers.d')
install_data('tmpfiles.conf', rename: 'nfltr.conf', install_dir: prefix / 'lib/tmpfiles.d')
install_data('tmpfiles-node.conf', rename: 'nfltr-node.conf', install_dir: prefix / 'lib/tmpfiles.d')
foreach daemon : ['hub', 'node', 'relay']
  install_data(f'sysusers-@daemon@.conf', rename: f'nfltr-@daemon@.conf', install_dir: prefix / 'lib/sysusers.d')
endforeach
install_data('nfltr.catalog', install_dir: prefix / 'lib/systemd/catalog')
