"""The kind of file system that a path is on."""

import re
import subprocess
from pathlib import PurePath

FLEETING = ("tmpfs", "ramfs", "overlay")
_REMOTE = re.compile(
    r"nfs\d?|cifs|smb.*|9p|virtiofs|vboxsf|afs|afpfs|webdav|davfs|lustre|gpfs|beegfs|ocfs2|gfs2"
    r"|(fuse\.)?(ceph.*|glusterfs|sshfs|s3fs|gcsfuse|rclone|juicefs|blobfuse.*|grpcfuse)"
)
# Linux: `/dev/sda on /data type ext4 (rw)`. macOS: `/dev/disk1 on /data (apfs, local)`.
_MOUNT = re.compile(r"^.*? on (/.*?) (?:type (\S+) \(|\((\w+)[,)])", re.MULTILINE)


def is_remote(kind: str) -> bool:
    return _REMOTE.fullmatch(kind) is not None


def file_system_of(path: str) -> str | None:
    try:
        table = subprocess.run(["mount"], capture_output=True, text=True, errors="replace", timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return kind_in(table, path)


def kind_in(table: str, path: str) -> str | None:
    """The deepest mount wins, and of two at one place the later."""
    kinds = {PurePath(place): linux or mac for place, linux, mac in _MOUNT.findall(table)}
    return next((kinds[place] for place in (PurePath(path), *PurePath(path).parents) if place in kinds), None)
