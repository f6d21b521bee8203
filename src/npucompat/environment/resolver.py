"""Puts questions to the user's index through uv's resolver, so that mirrors and logins work as for an install."""

import re
import subprocess
import sys
import tempfile
import textwrap
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from npucompat.environment.indexes import run_uv
from npucompat.errors import SetupError
from npucompat.matrix.versions import package_version
from npucompat.model.privacy import for_publishing

# For every machine, and for that Python and the later ones.
ANYWHERE = ("--universal", "--prerelease", "allow")


class Resolver:
    """It downloads no wheel."""

    def __init__(self, wait: float) -> None:
        # Seconds for one answer.
        self.wait = wait

    def _compiled(self, requirements: Iterable[str], python: str, output: str, *options: str) -> str:
        """Empty if there is no solution."""
        with tempfile.TemporaryDirectory() as folder:
            wanted, chosen = Path(folder, "requirements.in"), Path(folder, output)
            wanted.write_text("\n".join(requirements))
            options += ("--quiet", "--no-deps", "--only-binary", ":all:", "--output-file", str(chosen))
            # With --python, uv neither looks for an interpreter of that version nor fetches one.
            options += ("--python", sys.executable, "--python-version", python)
            try:
                code, said = run_uv("pip", "compile", wanted, *options, timeout=self.wait)
            except subprocess.TimeoutExpired:
                raise SetupError(f"The package index did not answer within {self.wait} seconds.") from None
            if code and "No solution found" not in said:
                raise SetupError(f"The package index did not answer: {textwrap.shorten(for_publishing(said), 400)}")
            return "" if code else chosen.read_text(encoding="utf-8")

    def versions(self, requirements: Iterable[str], python: str, *options: str, lowest: bool = False) -> set[str]:
        """For each requirement, the highest version that has a wheel. None at all if one cannot be met."""
        options += ("--resolution", "lowest-direct" if lowest else "highest")
        pinned = self._compiled(requirements, python, "requirements.txt", *options)
        return set(map(package_version, re.findall(r"^[\w-]+==(\S+)", pinned, re.MULTILINE)))

    def wheel_names(self, requirements: Iterable[str], python: str) -> set[str]:
        """Of the highest versions, from the page that uv has cached. None if that does not suffice."""
        try:
            # Online, uv would download every wheel for which the index gives no hash.
            lock = self._compiled(
                requirements, python, "pylock.toml", *ANYWHERE, "--resolution", "highest", "--offline"
            )
        except SetupError:
            return set()
        return set(re.findall(r'[/"]([^/"]+\.whl)\b', urllib.parse.unquote(lock)))
