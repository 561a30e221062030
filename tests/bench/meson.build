# Load generators for tools/bench.
foreach name : ['mailbox-load', 'route-load']
  executable(name, name + '.c', 'load.c', dependencies: net)
endforeach
