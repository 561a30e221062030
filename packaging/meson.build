install_data('package-hook', install_dir: libexecdir, install_mode: 'rwxr-xr-x')

# Not under /etc/apparmor.d: it lifts a restriction, and that is the administrator's decision.
configure_file(
  input: 'apparmor/nfltr-launcher.in',
  output: 'nfltr-launcher',
  configuration: {'libexecdir': libexecdir},
  install_dir: apparmor_dir,
)

# Only under these prefixes does systemd find the units.
if prefix in ['/usr', '/usr/local']
  meson.add_install_script('after-install', libexecdir / 'package-hook', skip_if_destdir: true)
endif
