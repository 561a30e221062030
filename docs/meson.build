install_subdir(
  '.',
  install_dir: get_option('datadir') / 'doc/nfltr',
  exclude_files: 'meson.build',
  strip_directory: true,
)

man_pages = [
  'nfltr-agent.8',
  'nfltr-git.8',
  'nfltr-hub.8',
  'nfltr-hub.conf.5',
  'nfltr-launcher.8',
  'nfltr-network.conf.5',
  'nfltr-node.8',
  'nfltr-node.conf.5',
  'nfltr-relay.8',
  'nfltr-relay.conf.5',
  'nfltr.7',
  'nfltrctl.1',
  'xyz.nfltr.Hub1.5',
  'xyz.nfltr.Member1.5',
  'xyz.nfltr.Node1.5',
  'xyz.nfltr.Relay1.5',
  'xyz.nfltr.Tunnels1.5',
  'xyz.nfltr.Shares1.5',
]

lowdown = find_program('lowdown', required: get_option('man'))

foreach page : lowdown.found() ? man_pages : []
  section = page.substring(-1)
  custom_target(
    input: 'man' / page + '.md',
    output: page,
    command: [
      lowdown,
      ['-s', '-Tman', '--out-no-smarty', '--parse-no-metadata'],
      ['-Mtitle=' + page.substring(0, -2).to_upper(), '-Msection=' + section],
      ['-Mdate=nfltr ' + meson.project_version(), '-Msource=nfltr', '-Mvolume=nfltr manual'],
      ['-o', '@OUTPUT@', '@INPUT@'],
    ],
    install: true,
    install_dir: get_option('mandir') / 'man' + section,
  )
endforeach
