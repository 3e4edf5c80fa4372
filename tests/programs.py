"""Programs that pip does not put beside opvet. `.ci/run` installs them; elsewhere their tests are skipped."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("OPVET_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(name):
    require(shutil.which(name), f"{name} is not installed")
    return name


def installed_apart(name):
    """The folder of a package that conflicts with opvet's environment."""
    folder = Path(os.environ.get("OPVET_APART", Path(sys.prefix, "apart")), name)
    require(folder.is_dir(), f"{name} is not installed; run `make apart`")
    return folder
