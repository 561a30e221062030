base_dependencies = [ini_config, json_c, libsystemd, proto, sqlite, unistring]
daemons_include = include_directories('..')

# Static, and linked as needed, so that a program loads only the libraries of the parts that it uses.
base = declare_dependency(
  link_with: static_library(
    'base',
    'alloc.c',
    'bus-service.c',
    'bus.c',
    'bytes.c',
    'clock.c',
    'config.c',
    'daemon.c',
    'database.c',
    'error.c',
    'fs.c',
    'gate.c',
    'hub-tools.c',
    'index.c',
    'json.c',
    'layout.c',
    'log.c',
    'names.c',
    'node-config.c',
    'parse.c',
    'polkit.c',
    'proto.c',
    'schema.c',
    'setting.c',
    'text.c',
    'timer.c',
    include_directories: daemons_include,
    dependencies: base_dependencies,
  ),
  include_directories: daemons_include,
  dependencies: base_dependencies,
)
