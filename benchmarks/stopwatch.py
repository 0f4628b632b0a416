"""Run a command, and print its wall time, processor time, peak memory and exit status as JSON.

This is a process of its own because the kernel counts a parent's peak memory towards its child's:
started straight from the harness, every tool would seem at least as large as the harness.
"""

import json
import os
import resource
import sys
import time


def main(limit: str, *command: str) -> None:
    # A limit on processor time means the same on a busy machine. The child inherits it.
    resource.setrlimit(resource.RLIMIT_CPU, (int(limit), int(limit) + 5))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    start = time.perf_counter()
    child = os.posix_spawn(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    _, status, usage = os.wait4(child, 0)
    report = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "status": os.waitstatus_to_exitcode(status),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
