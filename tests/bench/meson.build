# Load generators and a long way for tools/bench.
foreach name : ['delay-line', 'echo-load', 'mailbox-load', 'route-load']
  executable(name, name + '.c', 'load.c', dependencies: net)
endforeach
