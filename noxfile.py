# /// script
# dependencies = [
#   "filelock", "httpx2[socks]", "jinja2", "markdown-it-py", "msgspec>=0.18", "nox>=2026.12.24", "numpy", "packaging",
#   "pyelftools", "pytest>=8", "pytest-xdist>=3.5", "rich", "tomli; python_version < '3.11'", "unearth>=0.19",
#   "uv>=0.11.25",
# ]
# ///
"""The sessions of this checkout. With only nox installed, nox fetches the dependencies above by itself."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))

from npucompat.sessions import check, grid, matrix, measure

__all__ = ["check", "grid", "matrix", "measure"]
