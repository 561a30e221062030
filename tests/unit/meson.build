cmocka = dependency('cmocka')

# test-NAME.c, and the code that it tests.
unit_tests = {
  'claude-stream': agent,
  'launcher-rules': launcher,
  'worker-spool': agent,
}

foreach name, code : unit_tests
  test(name, executable('test-' + name, 'test-' + name + '.c', dependencies: [cmocka, code]))
endforeach
