"""The checkout, and the examples in its manual, which the tests run as they stand."""

import os
import re
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("NFLTR_BUILD_DIR") or SOURCE / "build").resolve()


def manual(page):
    return (SOURCE / "docs" / page).read_text()


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", manual(page), re.S)


def example_script(page):
    """The first example that starts with #!."""
    return next(each for each in examples(page, "sh") if each.startswith("#!"))
