# fuzz-NAME.c: the code that it feeds, and how many inputs `meson test --suite fuzz` tries.
fuzzers = {
  'calendar': [hub, 3000],
  'blob': [relay, 40000],
  'checkout': [agent, 10000],
  'claude-stream': [agent, 25000],
  'config': [ctl, 25000],
  'device': [device_rig, 1500],
  'engine': [rigs, 800],
  'gateway': [net, 30000],
  'git': [git_helper, 40000],
  'grant': [net, 3000],
  'grpc': [net, 20000],
  'hook-settings': [ctl, 10000],
  'hook': [rigs, 3000],
  'identity': [net, 4000],
  'join': [member, 1500],
  'key-file': [net, 30000],
  'launcher-files': [launcher, 10000],
  'launcher-request': [launcher, 20000],
  'ledger': [rigs, 600],
  'lines': [agent, 8000],
  'link': [net, 20000],
  'look': [agent, 10000],
  'mailbox': [mailbox_rig, 3000],
  'mcp': [ctl, 8000],
  'mcp-frame': [ctl, 40000],
  'process-status': [launcher, 20000],
  'proto': [net, 20000],
  'proxy': [net, 50000],
  'relay': [relay, 8000],
  'route': [relay, 40000],
  'share': [relay, 15000],
  'spool': [rigs, 200000],
  'table': [ctl, 3000],
  'text': [base, 40000],
  'token': [member, 40000],
  'tool-arguments': [hub, 40000],
  'tool-policy': [agent, 10000],
  'tunnel': [member, 10000],
  'uplink': [member, 4000],
  'webhook': [relay, 20000],
  'answer': [base, 40000],
  'repository': [base, 40000],
  'values': [base, 40000],
}

wrapped = {
  'engine': ['getentropy'],
  'gateway': ['dialer_new'],
  'grpc': ['dialer_new'],
  'join': ['dialer_new', 'identity_save'],
  'ledger': ['getentropy'],
  'link': ['dialer_new'],
  'uplink': ['dialer_new'],
}
# The relay keeps memory from one input to the next. Leaks are still found at exit.
options = {'relay': ['-detect_leaks=0']}

# Without the option nothing here is built, but clang-tidy still finds each file in compile_commands.json.
fuzz_support = static_library('fuzz', 'conversation.c', 'main.c', 'unplugged.c', dependencies: rigs, build_by_default: false)

foreach name, fuzzer : fuzzers
  program = executable(
    'fuzz-' + name,
    'fuzz-' + name + '.c',
    objects: fuzz_support.extract_objects('main.c'),
    link_with: fuzz_support,
    dependencies: fuzzer[0],
    link_args: ['-fsanitize=fuzzer'] + (name in wrapped ? ['-Wl,--wrap=' + ',--wrap='.join(wrapped[name])] : []),
    build_by_default: get_option('fuzz'),
  )
  if get_option('fuzz')
    arguments = [program, '-seed=1', '-runs=@0@'.format(fuzzer[1])] + options.get(name, [])
    test(name, find_program('run'), args: arguments, suite: 'fuzz', timeout: 300)
  endif
endforeach
