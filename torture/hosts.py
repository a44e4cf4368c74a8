"""Separate hosts, as network namespaces. Each has one link, to the namespace that holds the database.

That one is private too, so the machine's own network is never touched, and all of it ends with the run.
"""

import shutil
import subprocess

NETWORK = "10.77.0.0/16"
PRIVATE = ("unshare", "--net")


def why_unavailable() -> str | None:
    """Why namespaces cannot be made here."""
    if missing := [name for name in ("unshare", "nsenter", "ip") if not shutil.which(name)]:
        return f"it needs Linux, with {' and '.join(missing)} (util-linux and iproute2) on the PATH"
    trial = subprocess.run([*PRIVATE, "ip", "link", "add", "type", "veth"], capture_output=True, text=True)
    return (
        f"it needs root or CAP_SYS_ADMIN and CAP_NET_ADMIN ({trial.stderr.strip()})"
        if trial.returncode
        else None
    )


def ip(command: str, prefix: tuple[str, ...] = ()) -> None:
    subprocess.run([*prefix, "ip", *command.split()], check=True)


class NetworkHost:
    """A network namespace for one worker, whose link to the database can be unplugged."""

    def __init__(self, number: int) -> None:
        self._interface, self.database_address = f"cable{number}", f"10.77.{number}.1"
        # It keeps the namespace between workers, and ends when our end of its pipe closes.
        self._namespace_holder = subprocess.Popen(
            [*PRIVATE, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._namespace_holder.stdout.readline()
        self.prefix = ("nsenter", "--net", "--target", str(self._namespace_holder.pid))
        ip(f"link add name {self._interface} type veth peer name eth0 netns {self._namespace_holder.pid}")
        ip(f"address add {self.database_address}/24 dev {self._interface}")
        ip(f"address add 10.77.{number}.2/24 dev eth0", self.prefix)
        ip("link set dev eth0 up", self.prefix)
        self.plug_in()

    def plug_in(self) -> None:
        ip(f"link set dev {self._interface} up")

    def unplug(self) -> None:
        """Packets vanish, and no connection is told."""
        ip(f"link set dev {self._interface} down")

    def close(self) -> None:
        self._namespace_holder.communicate()
