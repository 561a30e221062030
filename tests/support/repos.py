"""Git repositories for tests, made with none of the caller's settings."""

import os
import subprocess
from contextlib import contextmanager, suppress

from support.fleet import TIMEOUT, wait_until
from support.trees import contents_below

ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Ada",
    "GIT_AUTHOR_EMAIL": "ada@example.org",
    "GIT_COMMITTER_NAME": "Ada",
    "GIT_COMMITTER_EMAIL": "ada@example.org",
}


class Repo:
    def __init__(self, path):
        self.path, self.url = path, f"file://{path}"

    @classmethod
    def create(cls, path, *options):
        path.mkdir(parents=True)
        repo = cls(path)
        repo.git("init", "--initial-branch=main", *options)
        return repo

    def git(self, *arguments, stdin=""):
        """Returns its output, trimmed."""
        result = subprocess.run(
            ["git", "-C", self.path, *arguments],
            env=ENVIRONMENT,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def write(self, **files):
        for name, content in files.items():
            (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, **files):
        """Commits these files, and whatever is staged. Returns the commit."""
        self.write(**files)
        self.git("add", "--", *files)
        self.git("commit", "--allow-empty", "-m", f"Write {' '.join(files)}")
        return self.git("rev-parse", "HEAD")

    def add_submodule(self, path, url, commit):
        for key, value in ("path", path), ("url", url):
            self.git("config", "--file", ".gitmodules", f"submodule.{path}.{key}", value)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        self.git("add", ".gitmodules")
        return self.commit()

    def clone(self, path, *options):
        self.git("clone", *options, self.url, path)
        return Repo(path)

    @contextmanager
    def stalled(self):
        """Holds up whoever fetches. Yields a function that waits until somebody does."""
        fifo, writers = self.path / ".git/objects/info/alternates", []

        def has_reader():
            with suppress(OSError):
                writers.append(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK))
            return writers

        os.mkfifo(fifo)
        try:
            yield lambda: wait_until(has_reader)
        finally:
            fifo.unlink()
            for each in writers:
                os.close(each)

    def refs(self):
        return dict(
            line.split()
            for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        )

    def files(self):
        """Everything but objects, byte for byte."""
        return {
            path: data for path, data in contents_below(self.path).items() if "objects" not in path.parts
        }
