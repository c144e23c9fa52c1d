"""A script that ends a process once its own input closes, which happens however its parent dies.

watchdog.py PID [FOLDER TO DELETE]
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress

_TENTHS_TO_END_BY_ITSELF = 20

if __name__ == "__main__":
    sys.stdin.read()
    with suppress(OSError):
        # An agent needs the chance to restore the terminal, and to end its own children.
        os.kill(process := int(sys.argv[1]), signal.SIGTERM)
        for _ in range(_TENTHS_TO_END_BY_ITSELF):
            time.sleep(0.1)
            os.kill(process, 0)
        os.kill(process, getattr(signal, "SIGKILL", signal.SIGTERM))
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
