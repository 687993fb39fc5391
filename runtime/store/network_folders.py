"""Keeps a database that is in use off network folders.

Its write-ahead log is indexed in shared memory, which two machines cannot share. Each would take itself for the only
user, and could overwrite or delete what the other has committed.
"""

from __future__ import annotations

from pathlib import Path

import psutil

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path

_NETWORK_FILE_SYSTEMS = frozenset(
    {
        *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "davfs"),
        *("beegfs", "ceph", "ceph-fuse", "gfs2", "glusterfs", "gpfs", "lustre", "ocfs2", "wekafs"),
        *("sshfs", "gvfsd-fuse", "rclone", "s3fs", "gcsfuse", "juicefs"),
    }
)


def network_file_system(path: Path) -> str | None:
    """Return the kind of network folder that a file lies in, or None if it is on a local disk."""
    real = real_path(path)
    if real.drive.startswith("\\\\"):  # Windows resolves a mapped drive to its server's name.
        return "smb"
    # Of two mounts at one place, the later hides the earlier.
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    for mount_point in (real, *real.parents):  # The nearest first.
        if mount_point in kinds:
            kind: str = kinds[mount_point].removeprefix("fuse.")
            return kind if kind in _NETWORK_FILE_SYSTEMS else None
    return None


def refuse_writing_over_network(path: Path) -> None:
    if kind := network_file_system(path):
        raise PstnError(
            f"{path} is in a network folder ({kind}), where SQLite's write-ahead log can lose records. "
            "Keep the database on this machine's own disk, and copy it there with `pstn-review --copy-to`."
        )
