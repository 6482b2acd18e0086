"""Runs a command, then prints the most bytes that it had resident.

Linux counts a parent's peak in its child's, so this small process stands between the command and the benchmark.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    status = subprocess.call(sys.argv[1:])
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
    sys.exit(status)
