"""Programs that some tests drive, and that a contributor's machine may lack."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parent.parent / ".tools"


def require(name):
    """The path of chromium, promtool, mailpit or oidc-provider-mock. Without it, skip the test."""
    folders = [TOOLS / "bin", TOOLS / "oidc" / "bin", *os.get_exec_path()]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return Path(found)
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{name} is not installed; .ci/run installs it")
