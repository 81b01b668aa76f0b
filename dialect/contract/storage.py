"""Where Tilery keeps what it can rebuild, and how files get there."""

import os
import threading
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path | None:
    """The disk cache's folder, which may not exist yet; None if `TILERY_CACHE` is `off`."""
    if chosen := os.environ.get("TILERY_CACHE"):
        return None if chosen == "off" else Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilery")


def publish(path: Path, data: bytes) -> None:
    """Writes a file so that readers see all of it or none. A cache may fail to, harmlessly."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
