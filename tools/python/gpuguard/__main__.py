"""`python -m gpuguard`. The commands that pip installs are the programs themselves."""

import os
import signal
import sys

from . import _PREFIX

if __name__ == "__main__":
    # Python has ignored these, and may have set a locale. The job that gpuguard runs must inherit neither.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:])
    os.execve(os.path.join(_PREFIX, "bin", "gpuguard"), ["gpuguard", *sys.argv[1:]], environment)
