dbus_dir = get_option('datadir') / 'dbus-1'

install_data(
  'xyz.nfltr.Hub1.xml',
  'xyz.nfltr.Node1.xml',
  'xyz.nfltr.Relay1.xml',
  install_dir: dbus_dir / 'interfaces',
)
install_data('xyz.nfltr.policy', install_dir: policy_dir / 'polkit-1/actions')
install_data('xyz.nfltr.rules', install_dir: policy_dir / 'polkit-1/rules.d')

# One for each package: a bus complains about a policy whose user does not exist.
foreach daemon : ['Hub', 'Node', 'Relay']
  name = 'xyz.nfltr.@0@1'.format(daemon)
  configure_file(
    input: 'bus-policy.conf.in',
    output: name + '.conf',
    configuration: {'name': name, 'user': 'nfltr-' + daemon.to_lower()},
    install_dir: policy_dir / 'dbus-1/system.d',
  )
endforeach

# The node has no activation file: once the operator has stopped it, it stays stopped.
foreach name, user : {'xyz.nfltr.Hub1': 'nfltr-hub', 'xyz.nfltr.Relay1': 'nfltr-relay'}
  foreach directory, user_line : {'system-services': 'User=' + user, 'services': ''}
    install_data(
      configure_file(
        input: 'activation.service.in',
        output: '@0@-@1@.service'.format(directory, name),
        configuration: {'name': name, 'user_line': user_line},
      ),
      rename: name + '.service',
      install_dir: dbus_dir / directory,
    )
  endforeach
endforeach
