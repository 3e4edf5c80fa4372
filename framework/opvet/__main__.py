"""The `opvet` command's entry point."""

import gc
import sys

from opvet.workers.process import start_ahead

_WITH_WORKERS = {"run", "backends", "check", "explore", "shrink"}


def main() -> None:
    # A worker takes as long to import its libraries as this process does, so it starts before anything else.
    if _WITH_WORKERS & set(sys.argv[1:2]) and not {"--in-process", "--scheduler", "--help", "-h"} & set(sys.argv):
        start_ahead()
    gc.set_threshold(50_000)  # importing, and expanding suites, make many objects and little garbage
    from opvet import cli

    try:
        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        # Spares the interpreter a last collection of everything. Triton would list all its objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    main()
