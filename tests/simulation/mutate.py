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
SEEDS = 30000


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


def try_without(safeguard, build, commands):
    with tempfile.TemporaryDirectory() as scratch:
        program = build_mutant(safeguard.edits, build, commands, Path(scratch))
        output = subprocess.run([program, f"--seeds={SEEDS}"], stdout=subprocess.PIPE, text=True).stdout

    found = re.search(r"Violation:\n *[\d.]+ .{5} (.*)\n.*--first (\d+)", output)
    is_caught = bool(found and re.search(safeguard.verdict, found[1]))
    finding = f"seed {found[2]}: {found[1]}" if found else f"nothing in {SEEDS} seeds"
    print(f"{'caught' if is_caught else 'MISSED'}  {safeguard.name}: {finding}", flush=True)
    return is_caught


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
