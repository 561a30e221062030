"""A network namespace for this process. It must have no threads yet."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def configure_interface(name, request, value):
    """Unlike `ip`, this works for an ordinary user, whose children lose the capability."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, request, struct.pack("16s24s", name.encode(), value))


def bring_up(name):
    configure_interface(name, SIOCSIFFLAGS, struct.pack("h", IFF_UP))


def isolate_network():
    """Leaves only loopback, so that no test can reach a real model API or collide with a real port."""
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0:
        unshare(CLONE_NEWNET)
    else:
        # The ids map to themselves, so the programs under test still run as an ordinary user.
        unshare(CLONE_NEWUSER | CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")

    bring_up("lo")
