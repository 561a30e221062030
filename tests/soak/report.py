"""What the two soaks print."""

import sys
import time


def print_rows(rows):
    print(*(f"{name:16}{value}" for name, value in rows.items()), sep="\n", flush=True)


def usage_rows(history):
    return {
        daemon: f"{before.descriptors} to {history.usage_after[daemon].descriptors} descriptors, "
        f"{before.memory >> 10} to {history.usage_after[daemon].memory >> 10} KiB"
        for daemon, before in history.usage_before.items()
    }


class Report:
    def __init__(self, seed):
        print_rows({"seed": seed})
        self.start = time.monotonic()

    def __call__(self, progress):
        print(f"{time.monotonic() - self.start:4.0f} s, {progress}", file=sys.stderr)

    def finish(self, summary, problems):
        print_rows({**summary, "took": f"{time.monotonic() - self.start:.0f} s", "problems": len(problems)})
        for problem in problems[:50]:
            print(problem)
