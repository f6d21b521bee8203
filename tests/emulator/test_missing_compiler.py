"""The emulator is compiled on first use."""

from support.commands import npucompat


def test_a_dry_run_without_a_compiler_says_so(tmp_path):
    variables = {"CC": "no-such-cc", "NPUCOMPAT_CACHE": str(tmp_path)}
    assert (
        "needs a C compiler"
        in npucompat("run", "--device", "dry", "--op", "sin", cwd=tmp_path, env=variables, expect=1).stderr
    )
