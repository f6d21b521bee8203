"""Under --shapes-only, no way of writing changes a file, and nothing that the program saved is left behind."""

import shutil
import subprocess

import pytest
from support.commands import command, run

# These programs are not Python, like the writer of safetensors.
CHANGES = (
    "echo made-up > model.pt",
    "echo made-up >> log.txt",
    "truncate -s 0 best.pt",
    "echo made-up > draft && mv draft last.pt",
    "rm -r checkpoint-1",
    "mkdir checkpoint-2 && head -c 9000 /dev/zero > checkpoint-2/model.pt && test -s checkpoint-2/model.pt",
    "echo made-up > link.pt",
    "echo made-up > ../elsewhere/other.pt",
    "ln ../elsewhere/other.pt $TMPDIR/alias && echo made-up > $TMPDIR/alias",
)
FILES = ("model.pt", "log.txt", "best.pt", "last.pt", "checkpoint-1/model.pt", "../elsewhere/linked.pt")
# A process may make a namespace of its own only if its user is known in the namespace that it is in.
AS_A_USER, WITHOUT_NAMESPACES = ["unshare", "--map-user=1000", "--map-group=1000"], ["unshare", "--user"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("launcher", [[], AS_A_USER, WITHOUT_NAMESPACES], ids=["plain", "user", "no-namespaces"])
def test_no_file_is_changed_deleted_or_added(tmp_path, launcher):
    if launcher and (not shutil.which("unshare") or subprocess.run([*launcher, "true"]).returncode):
        pytest.skip("this host has no user namespaces")
    folder = tmp_path / "训练 a,b:c"
    for name in (*FILES, "../elsewhere/other.pt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("real")
    (folder / "link.pt").symlink_to("../elsewhere/linked.pt")
    (temporary := tmp_path / "tmp").mkdir()
    before = contents(tmp_path)
    script = "".join(f"({change}) && echo done\n" for change in CHANGES) + "echo x > $TMPDIR/x && cat best.pt last.pt"
    words = [*launcher, *command("exec", "current", "--shapes-only", "--", "sh", "-c", script)]
    done = run(words, folder, {"TMPDIR": str(temporary)})
    assert contents(tmp_path) == before
    if "cannot divert changes" in done.stderr:
        assert launcher != AS_A_USER and done.stdout == "realreal"
    else:
        # The program itself sees its changes.
        assert launcher != WITHOUT_NAMESPACES and done.stdout == "done\n" * len(CHANGES) + "made-up\n"
        assert "changes to files were discarded: checkpoint-2/model.pt, " in done.stderr
