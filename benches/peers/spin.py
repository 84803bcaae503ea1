"""Occupies a core on request, for load.py: `spin.py SECONDS`.

A byte on the standard input starts it, and is echoed. The next byte stops it, and so does the deadline. It exits
when the input closes, so it cannot outlive its parent.
"""

import os
import select
import sys
import time


def main() -> None:
    while request := os.read(0, 1):
        os.write(1, request)
        deadline = time.monotonic() + float(sys.argv[1])
        while time.monotonic() < deadline and not select.select([0], [], [], 0)[0]:
            sum(range(50_000))
        os.read(0, 1)


if __name__ == "__main__":
    main()
