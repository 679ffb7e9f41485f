"""Reads the samples in the README and the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """Those with no title."""
    found = _BLOCK.findall(page.read_text())
    return [text for kind, title, text in found if kind == language and not title]


def save_files(folder, broker="127.0.0.1:9092"):
    """A block with a title is part of the file of that name, which any page may use."""
    for page in PAGES:
        for _, title, text in _BLOCK.findall(page.read_text()):
            if title:
                with (folder / title).open("a") as file:
                    print(text.replace("127.0.0.1:9092", broker), file=file)


def shell(command, folder):
    """What a terminal would show of a command that succeeds."""
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1; {command}"],
        cwd=folder,
        env=ENV,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout
