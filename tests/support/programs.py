"""System programs that tests and benchmarks need. As a script, prints the path of the one named."""

import os
import shutil
import sys
from pathlib import Path

PACKAGES = {
    "postgres": "postgresql",
    "pgbouncer": "pgbouncer",
    "chromium": "chromium",
    "npm": "npm",
    "redis-server": "redis-server",
    "etcd": "etcd-server",
}


def find(name):
    """Returns the program's path, or None. It also looks where Debian puts servers, off most users' PATH."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, versions), "/usr/sbin"]))
    return Path(found) if found else None


def advice(name):
    """Returns the message that says how to install a missing program."""
    return f"MISSING PROGRAM {name}. On Debian or Ubuntu: sudo apt-get install {PACKAGES[name]}"


def require(name):
    """Returns the program's path. Without the program the test is skipped, or fails where CI=true."""
    import pytest

    path = find(name)
    if not path and os.environ.get("CI", "").strip().lower() in ("true", "1"):
        pytest.fail(advice(name), pytrace=False)
    return path or pytest.skip(advice(name))


if __name__ == "__main__":
    print(find(sys.argv[1]) or sys.exit(1))
