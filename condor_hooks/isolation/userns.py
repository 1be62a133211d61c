"""What a user namespace would take from a job, and so when the job must not get one.

Without root a user namespace maps one user and one group. An ACL that names anyone else then
cannot be written back: `cp -p` fails, and `sed -i` silently drops the ACL. The user's keyrings,
where Kerberos keeps tickets, are new and empty.

Each function returns the reason, or "" if there is nothing to lose.
"""

from __future__ import annotations

import os
from itertools import islice

from condor_hooks.kernel import files, mounts, selinux

_SHARED_KINDS = frozenset((
    "9p", "afs", "autofs", "beegfs", "ceph", "cifs", "fuse.ceph-fuse", "fuse.daos",
    "fuse.glusterfs", "fuse.mfs", "fuse.sshfs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2",
    "panfs", "smb3", "virtiofs", "wekafs",
))  # fmt: skip
# The automounter also serves these, which hold no user's files.
_NOT_FOR_USERS = ("/proc", "/sys", "/boot", "/efi", "/cvmfs")
_KEYTAB = "/etc/krb5.keytab"
_ACLS = {"system.posix_acl_access", "system.posix_acl_default"}
_MOST_FILES_LOOKED_AT = 200


def shared_mount(table: list[mounts.Mount]) -> str:
    for mount in table:
        is_for_users = not any(mounts.is_within(mount.point, top) for top in _NOT_FOR_USERS)
        if mount.kind in _SHARED_KINDS and is_for_users:
            return f"the node has a shared file system on {mount.point}"
    return ""


def harm_on_this_node() -> str:
    """To any job. Only the mount table is read, so a hung file server cannot hold this up."""
    if os.path.isfile(_KEYTAB):
        return "the node uses Kerberos"
    if selinux.is_enforcing():
        # The copies of sshconfig.py would lack the label that lets ssh read the originals.
        return "SELinux is enforcing"
    return shared_mount(mounts.mounts())


def keys_of(uid: int, listing: str) -> str:
    """`listing` is /proc/keys, whose rows end like "keyring _uid.1000: empty"."""
    names = (f"_uid.{uid}:", f"_persistent.{uid}:")
    for row in map(str.split, listing.splitlines()):
        if len(row) == 10 and row[7] == "keyring" and row[8] in names and row[9] != "empty":
            return "the user has keys in a kernel keyring"
    return ""


def _has_acl(path: str) -> bool:
    try:
        return not _ACLS.isdisjoint(os.listxattr(path, follow_symlinks=False))
    except OSError:
        return False


def acls_in(folder: str) -> str:
    """On the folder, or on the first files in it."""
    try:
        with os.scandir(folder) as entries:
            paths = [entry.path for entry in islice(entries, _MOST_FILES_LOOKED_AT)]
    except (OSError, ValueError):
        return ""  # It is on another machine.
    return "the job's files have ACLs" if any(map(_has_acl, [f"{folder}/.", *paths])) else ""


def _outside(sandbox: str) -> str:
    try:
        here, there = os.stat("."), os.stat(sandbox)
    except OSError:
        return ""  # There is no sandbox.
    is_inside = (here.st_dev, here.st_ino) == (there.st_dev, there.st_ino)
    return "" if is_inside else "the job works outside its sandbox"


def harm_to_job(sandbox: str = "", submit_folder: str = "", ticket_cache: str = "") -> str:
    """For the job that this process would start in its working directory."""
    if os.geteuid() == 0:
        return ""  # Root's PID namespace needs no user namespace.
    if set(os.getgroups()) - {os.getegid()}:
        return "the user has secondary groups"  # `chgrp` to any of them would fail
    if ticket_cache.startswith("KEYRING:"):
        return "the job's Kerberos tickets are in a kernel keyring"
    # The node comes first: past it, every folder that we look into is on a local disk.
    return (
        harm_on_this_node()
        or keys_of(os.geteuid(), files.read_or_empty("/proc/keys"))
        or _outside(sandbox)
        or acls_in(".")
        or acls_in(submit_folder)
    )
