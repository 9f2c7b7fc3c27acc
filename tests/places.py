"""Where the project lies, and the outside files that some tests read if they are there."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
