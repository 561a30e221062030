"""The README's first command."""

import os
import subprocess
import tempfile

from support.source import SOURCE


def test_quickstart_prints_its_jobs_results_and_leaves_nothing_behind():
    # Short, for the sockets.
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        environment = {"PATH": "/usr/bin:/bin", "HOME": scratch, "TMPDIR": scratch, "CCACHE_DISABLE": "1"}
        output = subprocess.check_output(
            SOURCE / "tools/quickstart", env=environment, text=True, timeout=600
        )

        assert "There are 17984 primes below 200000." in output
        assert "I wrote 6888896 bytes to my own workspace." in output
        assert "--sandbox=none" not in output and "Next steps" in output
        assert os.listdir(scratch) == []
        assert subprocess.run(["pgrep", "--full", scratch]).returncode == 1
