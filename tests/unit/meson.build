cmocka = dependency('cmocka')

# test-NAME.c, and the code that it tests.
unit_tests = {
}

foreach name, code : unit_tests
  test(name, executable('test-' + name, 'test-' + name + '.c', dependencies: [cmocka, code]))
endforeach
