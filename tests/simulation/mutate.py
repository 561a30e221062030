"""Takes each safeguard out in turn, and fails unless the simulation then finds the harm that it prevents.

Usage: mutate.py BUILD_DIRECTORY [PART_OF_A_NAME]
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safeguards import SAFEGUARDS

DAEMONS = Path(__file__).resolve().parents[2] / "daemons"
PROGRAM = "tests/simulation/simulate"
SEEDS = 100000


def run(command, build):
    return subprocess.run(command, cwd=build, check=True, stdout=subprocess.PIPE, text=True).stdout


def replace_output(command, output):
    return [str(output) if before == "-o" else word for before, word in zip(["", *command], command)]


def build_mutant(edits, build, commands, scratch):
    link = replace_output(commands[-1], scratch / "simulate")
    for number, edit in enumerate(edits):
        text = (DAEMONS / edit.file).read_text()
        assert text.count(edit.old) == 1, f"{edit.file} no longer has exactly one `{edit.old}`"
        source, mutant = scratch / f"{number}.c", scratch / f"{number}.o"
        source.write_text(text.replace(edit.old, edit.new))

        (command,) = (each for each in commands if each[-1].endswith(f"daemons/{edit.file}"))
        original = command[command.index("-o") + 1]
        run([*replace_output(command[:-1], mutant), source, "-w", "-MF", os.devnull], build)
        # An object that comes before a library keeps its twin in there from being used.
        link = [word for word in link if word != original]
        link.insert(link.index("-o"), str(mutant))
    run(link, build)
    return scratch / "simulate"


def search(program, verdict):
    """Goes on past violations of other kinds."""
    seed = 1
    while seed < SEEDS:
        command = [program, f"--first={seed}", f"--seeds={SEEDS - seed}"]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
        if not (found := re.search(r"Violation:\n *[\d.]+ .{5} (.*)\n.*--first (\d+)", output)):
            break
        if re.search(verdict, found[1]):
            return f"seed {found[2]}: {found[1]}"
        seed = int(found[2]) + 1
    return None


def try_without(safeguard, build, commands):
    with tempfile.TemporaryDirectory() as scratch:
        finding = search(build_mutant(safeguard.edits, build, commands, Path(scratch)), safeguard.verdict)
    print(f"{safeguard.name}: {finding or f'MISSED in {SEEDS} seeds'}", flush=True)
    return finding is not None


def main(build, part=""):
    lines = run(["ninja", "-t", "commands", PROGRAM], build).splitlines()
    commands = [shlex.split(line) for line in lines]
    chosen = [each for each in SAFEGUARDS if part in each.name]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        n_caught = sum(pool.map(lambda each: try_without(each, build, commands), chosen))
    print(f"The simulation caught {n_caught} of {len(chosen)}.")
    return 0 if n_caught == len(chosen) > 0 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
