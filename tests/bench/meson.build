# Load generators and a long way for tools/bench.
foreach name : ['delay-line', 'echo-load', 'mailbox-load']
  executable(name, name + '.c', 'load.c', dependencies: net)
endforeach
executable('route-load', 'route-load.c', 'route-end.c', 'route-nats.c', 'route-relay.c', 'load.c', dependencies: net)
