import subprocess
import sys

# A C exit handler that lingers, as OpenSSL's can, gives a timer the time to fire after Python has shut down.
SLOW_EXIT = """
import ctypes, time
from sagastream.processors.workers import event_loop
event_loop._BEAT_SECONDS = 0.7
event_loop.shared_loop()
time.sleep(0.1)
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(900_000), None)
"""


def test_a_process_that_is_slow_to_exit_does_not_crash():
    assert subprocess.run([sys.executable, "-c", SLOW_EXIT]).returncode == 0
