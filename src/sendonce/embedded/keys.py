"""The embedded database's file of keys."""

import os
import tempfile
from pathlib import Path

from sendonce import crypto


def add(file: Path) -> None:
    """Put a new key first. The file is replaced whole, as half of one would lose the data."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:
        print(crypto.new_key(), file.read_text("utf-8-sig").strip(), sep="\n", file=draft)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
