"""Reads directories in which daemons and agents are at work. What they remove meanwhile is left out."""

import contextlib
import os
from pathlib import Path


def _map_files(directory, function):
    found = {}
    # Unlike Path.rglob(), os.walk() goes on when a directory vanishes.
    for parent, _, names in os.walk(directory):
        for path in filter(Path.is_file, map(Path(parent).joinpath, names)):
            with contextlib.suppress(FileNotFoundError):
                found[path] = function(path)
    return found


def contents_below(directory):
    return _map_files(directory, Path.read_bytes)


def size_below(directory):
    return sum(_map_files(directory, os.path.getsize).values())
