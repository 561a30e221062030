git_helper = declare_dependency(
  link_with: static_library(
    'git-helper',
    'bare.c',
    'check-credential.c',
    'check-repository.c',
    'checkout.c',
    'mirror.c',
    'prepare.c',
    'push.c',
    'submodules.c',
    dependencies: base,
  ),
  dependencies: base,
)

programs += {'name': 'nfltr-git', 'main': files('main.c'), 'dependency': git_helper}
