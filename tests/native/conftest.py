import subprocess
from pathlib import Path

import pytest

from programs import program
from support import ROOT

HEADER = ROOT / "framework" / "opvet" / "tools" / "starter"
PLANTED = Path(__file__).with_name("planted.c")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file once for each set of options, and returns the result's path."""
    folder, built = tmp_path_factory.mktemp("built"), {}

    def compiled(*options, source=PLANTED, compiler="cc"):
        if (key := (options, source, compiler)) not in built:
            output = folder / f"{source.stem}{len(built)}"
            strict = ["-O1", "-Wall", "-Wextra", "-Werror", f"-I{HEADER}"]
            first = [each for each in options if not each.startswith("-l")]
            last = [each for each in options if each.startswith("-l")]
            subprocess.run([program(compiler), *strict, *first, source, *last, "-o", output], check=True)
            built[key] = output
        return built[key]

    return compiled


@pytest.fixture(scope="session")
def library(build):
    return f"c:library={build('-std=c99', '-pedantic', '-shared', '-fPIC', '-fvisibility=hidden')}"


@pytest.fixture(scope="session")
def kernels(build):
    return build("-std=c99", "-pedantic")
