net_dependencies = [base, nghttp2, openssl, threads]

net = declare_dependency(
  link_with: static_library(
    'net',
    'call.c',
    'certificate.c',
    'channel.c',
    'cipher.c',
    'connection.c',
    'crypto.c',
    'dialer.c',
    'fairness.c',
    'gateway.c',
    'identity.c',
    'join.c',
    'member.c',
    'outlet.c',
    'overflow.c',
    'request.c',
    'share.c',
    'tls.c',
    'token.c',
    'uplink.c',
    dependencies: net_dependencies,
  ),
  dependencies: net_dependencies,
)
