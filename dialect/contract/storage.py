"""Where Tilery keeps what it can rebuild, and how files get there."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

_OPEN_FILES = ("/dev/std", "/dev/fd/", "/proc/")
_DRAFT_NAME_LENGTH = 48
"""Characters of a file's name that its draft keeps: in UTF-8 they leave room within 255 bytes."""


def cache_folder() -> Path | None:
    """The disk cache's folder, which may not exist yet; None if `TILERY_CACHE` is `off`."""
    if chosen := os.environ.get("TILERY_CACHE"):
        return None if chosen == "off" else Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilery")


def write_whole(path: str | Path, data: bytes, is_durable: bool = True) -> None:
    """Writes a file so that readers, and a failure, leave all of the old one or all of the new.

    Links are followed and permissions are kept. A pipe or a device is written as it is.
    """
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    # A name such as `/dev/stdout` stands for a file that is open already.
    if mode is not None and (not stat.S_ISREG(mode) or os.fspath(path).startswith(_OPEN_FILES)):
        Path(path).write_bytes(data)
        return
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    if os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    target = Path(os.path.realpath(path))
    unique = f"{os.getpid()}.{int.from_bytes(os.urandom(4))}"
    draft = target.with_name(f".{target.name[:_DRAFT_NAME_LENGTH]}.{unique}")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            if is_durable:
                os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def publish(path: Path, data: bytes) -> None:
    """Writes an entry of a cache, which may fail harmlessly."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, data, is_durable=False)
