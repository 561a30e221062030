"""Disks that are really small."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

CLONE_NEWNS = 0x20000
MS_REC = 0x4000
MS_SLAVE = 0x80000
MNT_DETACH = 2


def _call(function, *arguments):
    # Not mount(8): a test that is not root loses its capabilities at exec.
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


class SmallDisk:
    """A tmpfs that only this process sees, and those that it starts from now on."""

    def __init__(self, path, mebibytes):
        self.path, self.filler = path, path / "filler"
        _call("unshare", CLONE_NEWNS)
        _call("mount", None, b"/", None, MS_REC | MS_SLAVE, None)
        _call(
            "mount", b"tmpfs", bytes(path), b"tmpfs", 0, f"size={mebibytes}m,nr_inodes=999,mode=755".encode()
        )

    def unmount(self):
        _call("umount2", bytes(self.path), MNT_DETACH)

    def free(self):
        facts = os.statvfs(self.path)
        return facts.f_bavail * facts.f_frsize

    @contextmanager
    def full(self, of="blocks"):
        self.filler.mkdir()
        try:
            for number in range(10000):
                (self.filler / str(number)).write_bytes(bytes(1 << 20 if of == "blocks" else 0))
        except OSError as error:
            assert "No space" in error.strerror
        yield
        subprocess.run(["rm", "-r", self.filler], check=True)
