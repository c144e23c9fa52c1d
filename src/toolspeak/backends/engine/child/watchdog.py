"""A script that kills a process once its own input closes, which happens however its parent dies: watchdog.py PID."""

import os
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    sys.stdin.read()
    with suppress(OSError):
        os.kill(int(sys.argv[1]), getattr(signal, "SIGKILL", signal.SIGTERM))
