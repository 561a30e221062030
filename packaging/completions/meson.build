install_data('nfltrctl.bash', rename: 'nfltrctl', install_dir: get_option('datadir') / 'bash-completion/completions')

# Debian's zsh looks in a directory of its own.
is_debian = prefix == '/usr' and import('fs').exists('/etc/debian_version')
install_data('_nfltrctl', install_dir: get_option('datadir') / 'zsh' / (is_debian ? 'vendor-completions' : 'site-functions'))
