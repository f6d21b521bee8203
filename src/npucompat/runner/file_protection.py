"""Keeps a program from changing any file, since under --shapes-only all that it saves is made up.

Linux enforces this, so it holds for every way of writing, and for all the program's processes.
"""

import contextlib
import ctypes
import errno
import os
import re
import stat
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from npucompat.errors import SetupError
from npucompat.model.shapes_only import ChangedFiles

_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _PR_SET_NO_NEW_PRIVS = -100, 0x8000, 38
# These system calls have the same numbers on every processor.
_MOUNT_SETATTR, _LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 442, 444, 445, 446
# These are all of Landlock's rights that change a file or a folder, and the two of them that change a file's content.
_ANY_CHANGE, _WRITE_OR_TRUNCATE = 0x7FF2, 0x4002
# These hold no file of the user's, except in /dev/shm.
_SYSTEM_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
_SHARED_MEMORY = Path("/dev/shm")


def _call(function: Any, *arguments: Any) -> int:
    words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    if (result := int(function(*(os.fsencode(one) if isinstance(one, Path) else one for one in words)))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextlib.contextmanager
def _opened(*paths: Path) -> Iterator[list[int]]:
    with contextlib.ExitStack() as stack:
        descriptors = []
        for path in paths:
            descriptors.append(os.open(path, os.O_PATH))
            stack.callback(os.close, descriptors[-1])
        yield descriptors


def _enter_own_mounts() -> bool:
    """Returns whether this took a user namespace, as it does without root's rights."""
    user, group, is_unprivileged = os.geteuid(), os.getegid(), False
    try:
        _call(_LIBC.unshare, _CLONE_NEWNS)
    except OSError:
        _call(_LIBC.unshare, _CLONE_NEWNS | _CLONE_NEWUSER)
        is_unprivileged = True
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    # No later mount may reach the rest of the host.
    _call(_LIBC.mount, None, Path("/"), None, _MS_REC | _MS_PRIVATE, None)
    return is_unprivileged


def _set_read_only(path: Path, is_on: bool) -> None:
    """Turning it on covers all the mounts below the path too."""
    change = struct.pack("4Q", is_on, not is_on, 0, 0)
    _call(_LIBC.syscall, _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE * is_on, change, len(change))


def _mount_points() -> list[Path]:
    fields = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), one))) for one in fields]


def _folders_to_cover(folder: Path, above_mounts: set[Path]) -> Iterator[Path]:
    """A layer would hide the mounts below its folder. So such a folder stays read-only, and its children get layers."""
    if folder not in above_mounts:
        yield folder
        return
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and Path(entry) not in _SYSTEM_FOLDERS:
                yield from _folders_to_cover(Path(entry), above_mounts)


def _cover(folder: Path, descriptors: Sequence[int], is_unprivileged: bool) -> bool:
    """Returns whether the folder's file system could take a layer."""
    # A descriptor's path has no comma or colon that the options would need to escape.
    options = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(*descriptors)
    options += ",volatile,userxattr" if is_unprivileged else ",volatile,redirect_dir=on"
    try:
        Path(f"/proc/self/fd/{descriptors[1]}").chmod(stat.S_IMODE(os.fstat(descriptors[0]).st_mode) | stat.S_IRWXU)
        _call(_LIBC.mount, b"npucompat", folder, b"overlay", 0, options.encode())
    except OSError:
        return False
    return True


def _divert_changes(changes: ChangedFiles, writable: Sequence[Path]) -> None:
    """Puts a layer that takes all changes over each folder that can have one, and makes the rest read-only."""
    here, is_unprivileged = Path.cwd(), _enter_own_mounts()
    above_mounts = {parent for point in _mount_points() for parent in point.parents}
    folders = [*_folders_to_cover(Path("/"), above_mounts), *filter(Path.is_dir, [_SHARED_MEMORY])]
    # A user's layer cannot take a change below a folder of another owner, and the working folder may lie there.
    if is_unprivileged and here not in {*folders, *above_mounts}:
        folders.append(here)
    with contextlib.ExitStack() as stack:
        # All is opened first, since a layer hides what lies below it.
        originals = stack.enter_context(_opened(*writable))
        layers = [(folder, stack.enter_context(_opened(folder, *changes.new_layer(folder)))) for folder in folders]
        covered = [folder for folder, descriptors in layers if _cover(folder, descriptors, is_unprivileged)]
        if not covered:
            raise OSError(errno.ENOTSUP, "the folder for temporary files cannot hold an overlay")
        for path, original in zip(writable, originals, strict=True):
            _call(_LIBC.mount, Path(f"/proc/self/fd/{original}"), path, None, _MS_BIND, None)
    _set_read_only(Path("/"), True)
    for path in (Path("/proc"), *covered, *writable):
        _set_read_only(path, False)
    os.chdir(here)


def _refuse_changes(writable: Sequence[Path]) -> None:
    """Landlock needs no rights, so it works in containers. Its older versions cannot refuse a truncation, and fail."""
    ruleset = _call(_LIBC.syscall, _LANDLOCK_CREATE_RULESET, struct.pack("Q", _ANY_CHANGE), 8, 0)
    rights = dict.fromkeys(writable, _ANY_CHANGE) | dict.fromkeys(_SYSTEM_FOLDERS, _WRITE_OR_TRUNCATE)
    # Python's locks and torch's data loaders make files here.
    rights |= {_SHARED_MEMORY: _ANY_CHANGE} if _SHARED_MEMORY.is_dir() else {}
    with _opened(*rights) as folders:
        for folder, allowed in zip(folders, rights.values(), strict=True):
            _call(_LIBC.syscall, _LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, folder), 0)
    _call(_LIBC.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_LIBC.syscall, _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def protect_files(scratch: Path, own_folders: Sequence[Path]) -> dict[str, str]:
    """From now on, only `scratch` and npucompat's `own_folders` really change. Returns variables for the program."""
    writable = list(dict.fromkeys(path.resolve() for path in (scratch, *own_folders)))
    try:
        _divert_changes(ChangedFiles(writable[0]), writable)
    except OSError as no_layers:
        try:
            _refuse_changes(writable)
        except OSError as no_landlock:
            raise SetupError(
                "--shapes-only must protect your files from made-up values, and cannot on this host. It needs "
                f"Linux 5.12 with the right to make a mount namespace ({no_layers.strerror}), or Linux 6.2 with "
                f"Landlock ({no_landlock.strerror})."
            ) from None
        (temporary := writable[0] / "tmp").mkdir()
        print(
            f"npucompat: This host cannot divert changes to files ({no_layers.strerror}). So under --shapes-only, the "
            "program can write only to $TMPDIR and /dev/shm, and gets a PermissionError elsewhere.",
            file=sys.stderr,
            flush=True,
        )
        return {"TMPDIR": str(temporary)}
    return {}
