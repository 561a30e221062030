project(
  'nfltr',
  'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: [
    'c_std=gnu17',
    'warning_level=2',
    'werror=true',
    'buildtype=debugoptimized',
    'b_pie=true',
    'prefix=/usr',
  ],
)

cc = meson.get_compiler('c')
prefix = get_option('prefix')
libexecdir = prefix / get_option('libexecdir') / 'nfltr'
apparmor_dir = prefix / get_option('datadir') / 'apparmor/extra-profiles'
# The system bus and polkit do not read their policies from /usr/local.
policy_dir = prefix == '/usr/local' ? '/usr/share' : get_option('datadir')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DNFLTR_VERSION="@0@"'.format(meson.project_version()),
  '-DNFLTR_LIBEXECDIR="@0@"'.format(libexecdir),
  '-DNFLTR_APPARMOR_DIR="@0@"'.format(apparmor_dir),
  cc.get_supported_arguments(
    '-Wno-unused-parameter',
    '-Wno-missing-field-initializers',
    '-Wformat=2',
    '-Wno-format-nonliteral',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-fstack-protector-strong',
  ),
  language: 'c',
)

fido2 = dependency('libfido2', version: '>= 1.9')
http_parser = cc.find_library('http_parser', has_headers: 'http_parser.h')
ini_config = dependency('ini_config')
json_c = dependency('json-c')
libsystemd = dependency('libsystemd', version: '>= 252')
ncurses = dependency('ncursesw')
nghttp2 = dependency('libnghttp2')
openssl = dependency('openssl', version: '>= 3.0')
# Only its header: base/regex.c loads the library when it is needed.
pcre2 = dependency('libpcre2-8').partial_dependency(compile_args: true)
protobuf_c = dependency('libprotobuf-c')
qrencode = dependency('libqrencode')
seccomp = dependency('libseccomp')
sqlite = dependency('sqlite3')
threads = dependency('threads')
unistring = cc.find_library('unistring')

subdir('proto')
subdir('daemons/base')
subdir('daemons/net')
subdir('daemons/member')

# Each directory adds its program: name, a static library with everything but main(), and where it goes.
programs = []
subdir('daemons/relay')
subdir('daemons/hub')
subdir('daemons/node')
subdir('daemons/launcher')
subdir('daemons/agent')
subdir('daemons/git')
subdir('tools/nfltrctl')

# They are linked here so that they lie side by side, which lets `nfltrctl up` run from the build directory.
foreach program : programs
  executable(
    program['name'],
    program['main'],
    dependencies: program['dependency'],
    install: true,
    install_dir: program.get('install_dir', libexecdir),
  )
endforeach

subdir('dbus')
subdir('docs')
subdir('units')
subdir('packaging/completions')
subdir('packaging')

if get_option('tests')
  executable('reference', 'tools/reference/commands.c', 'tools/reference/main.c', dependencies: ctl)
  subdir('tests/unit')
  subdir('tests/bench')
  subdir('tests/fuzz')
  subdir('tests/simulation')
endif
