protoc_c = find_program('protoc-c')
sed = find_program('sed')

# protobuf-c spells the whole package into every C name. The package is not part of an encoded message, so
# C is generated from copies in which nfltr.relay.v1 is just relay.
proto_names = ['blob', 'channel', 'git', 'health', 'launcher', 'mailbox', 'presence', 'relay', 'share', 'trust', 'tunnel', 'worker']
proto_copies = []
foreach name : proto_names
  proto_copies += custom_target(
    input: name + '.proto',
    output: name + '.proto',
    command: [sed, '-E', 's/nfltr[.]//g; s/[.]v1//g', '@INPUT@'],
    capture: true,
  )
endforeach

proto_sources = []
proto_headers = []
foreach name : proto_names
  generated = custom_target(
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc_c, '--proto_path=@OUTDIR@', '--c_out=@OUTDIR@', name + '.proto'],
    depends: proto_copies,
    depend_files: name + '.proto',
  )
  proto_sources += generated[0]
  proto_headers += generated[1]
endforeach

proto = declare_dependency(
  link_with: static_library('proto', proto_sources, proto_headers, dependencies: protobuf_c),
  sources: proto_headers,
  include_directories: '.',
  dependencies: protobuf_c,
)
