"""Finds out which kind of file system a path is on."""

import re
import subprocess
from pathlib import PurePath

EPHEMERAL = ("tmpfs", "ramfs", "overlay")  # What these hold is lost with the machine or the container.
_REMOTE = re.compile(
    r"nfs\d?|cifs|smb.*|9p|virtiofs|vboxsf|afs|afpfs|webdav|davfs|lustre|gpfs|beegfs|ocfs2|gfs2"
    r"|(fuse\.)?(ceph.*|glusterfs|sshfs|s3fs|gcsfuse|rclone|juicefs|blobfuse.*|grpcfuse)"
)
# Linux: `/dev/sda on /data type ext4 (rw)`. macOS: `/dev/disk1 on /data (apfs, local)`.
_MOUNT = re.compile(r"^.*? on (/.*?) (?:type (\S+) \(|\((\w+)[,)])", re.MULTILINE)


def is_remote(kind: str) -> bool:
    """Whether this kind of file system is reached over a network, or shared with a virtual machine's host."""
    return _REMOTE.fullmatch(kind) is not None


def file_system_of(path: str) -> str | None:
    """Returns the kind of file system that `path` is on, such as "ext4", or None if it is unknown."""
    try:
        table = subprocess.run(["mount"], capture_output=True, text=True, errors="replace", timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return kind_in(table, path)


def kind_in(table: str, path: str) -> str | None:
    """Returns the kind of file system that `path` is on, according to `table`, the output of `mount`.

    The deepest mount point wins. Of two mounts at one point, the later wins.
    """
    kinds = {PurePath(mount_point): linux or mac for mount_point, linux, mac in _MOUNT.findall(table)}
    return next(
        (
            kinds[mount_point]
            for mount_point in (PurePath(path), *PurePath(path).parents)
            if mount_point in kinds
        ),
        None,
    )
