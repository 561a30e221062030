# fuzz-NAME.c: the code that it feeds, and how many inputs `meson test --suite fuzz` tries.
fuzzers = {
  'claude-stream': [agent, 40000],
  'config': [base, 60000],
  'engine': [rigs, 4000],
  'launcher-request': [launcher, 20000],
  'ledger': [rigs, 4000],
  'mcp-frame': [ctl, 100000],
  'spool': [rigs, 200000],
  'text': [base, 100000],
  'token': [net, 100000],
  'tool-arguments': [hub, 150000],
  'answer': [base, 100000],
  'repository': [base, 100000],
  'values': [base, 100000],
}

# Without the option nothing here is built, but clang-tidy still finds each file in compile_commands.json.
fuzz_support = static_library('fuzz', 'conversation.c', 'main.c', dependencies: rigs, build_by_default: false)

foreach name, fuzzer : fuzzers
  program = executable(
    'fuzz-' + name,
    'fuzz-' + name + '.c',
    objects: fuzz_support.extract_objects('main.c'),
    link_with: fuzz_support,
    dependencies: fuzzer[0],
    link_args: ['-fsanitize=fuzzer'] + (name in ['engine', 'ledger'] ? ['-Wl,--wrap=getentropy'] : []),
    build_by_default: get_option('fuzz'),
  )
  if get_option('fuzz')
    test(name, find_program('run'), args: [program, '-seed=1', '-runs=@0@'.format(fuzzer[1])], suite: 'fuzz', timeout: 300)
  endif
endforeach
