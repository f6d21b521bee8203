"""Reads the vendor's files, from a checkout or from one revision of a git directory."""

import re
import subprocess
from pathlib import Path

_LEFT_OUT = re.compile(r"(^|/)(experimental|examples|tests?|\.git)/")


class Source:
    """`location` is a folder, or GIT_DIR:REVISION."""

    def __init__(self, location: str) -> None:
        self._folder, _, self._revision = location.partition(":")
        if self._revision:
            names = self._git("ls-tree", "-rz", "--name-only", self._revision).decode().split("\0")
        else:
            names = [path.relative_to(location).as_posix() for path in Path(location).rglob("*") if path.is_file()]
        self.names = sorted(name for name in names if name and not _LEFT_OUT.search(name))
        if not self.names:
            raise SystemExit(f"{location} holds no files")

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        return subprocess.check_output(["git", "-C", self._folder, *arguments], input=given)

    def read(self, pattern: str) -> dict[str, str]:
        """Returns the text of each file whose path matches."""
        wanted = list(filter(re.compile(pattern).search, self.names))
        if not self._revision:
            return {name: Path(self._folder, name).read_text("utf-8", "replace") for name in wanted}
        batch = self._git("cat-file", "--batch", given="".join(f"{self._revision}:{n}\n" for n in wanted).encode())
        texts, position = {}, 0
        for name in wanted:
            start = batch.index(b"\n", position) + 1
            size = batch[position:start].split()[-1]
            if not size.isdigit():
                raise SystemExit(f"{self._folder} lacks the contents of {name}")
            texts[name] = batch[start : start + int(size)].decode("utf-8", "replace")
            position = start + int(size) + 1
        return texts
