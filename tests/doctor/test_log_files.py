"""How `doctor --log` takes logs in other encodings, huge logs and clean shutdowns, and what a bundle keeps of them."""

import gzip
import io
import sys
import tracemalloc

import pytest
from support.labelled_secrets import LABELLED

from npucompat.cli import main


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Gives the exit code and the output for a log, which must be the same from a file and from standard input."""
    monkeypatch.chdir(tmp_path)

    def examine(content):
        (tmp_path / "log").write_bytes(content)
        from_file = main(["doctor", "--log", "log"]), "".join(capsys.readouterr())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        code, output = main(["doctor", "--log", "-"]), "".join(capsys.readouterr())
        assert from_file == (code, output.replace("npucompat: -:", "npucompat: log:"))
        return from_file

    return examine


@pytest.mark.parametrize(
    "reason",
    [
        "SoC version ascend310p verification failed. This SoC is not configured through the AddConfig API.",
        "1.SoC version ascend310p verification failed. This SoC is not configured through the AddConfig API. "
        "2.The binary_info_config.json file to which the Foo operator belongs fails to be loaded because the file is "
        "damaged or does not exist. 3.The operator package to which the Foo operator belongs is not installed",
    ],
)
@pytest.mark.parametrize("code", [161001, 561003])
def test_a_chip_that_fails_the_verification_lacks_the_kernel(doctor, reason, code):
    log = (
        f"RuntimeError: foo:a.cpp:88 NPU function error: call aclnnFoo failed, error code is {code}\n"
        "[ERROR] 2026-08-05-16:04:44 (PID:7, Device:0, RankID:-1) ERR00100 PTA call acl api failed.\n"
        f"[PID: 7] 2026-08-05-16:04:44.3 Execution_Error(EZ1009): Failed to execute operator Foo_0. Reason: {reason}\n"
        "TraceBack (most recent call last):\n        Check nnopExecutor != nullptr failed\n"
    )
    exit_code, output = doctor(log.encode())
    assert exit_code == 1 and "This chip (ascend310p) lacks the kernel" in output


@pytest.mark.parametrize(
    "log", ["推理报错507035", "910B 507035 异常", "code：507035", "模型" * 200 + "\n错误码为507035"]
)
@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", [b"", b"step done\n" * 300])
def test_another_encoding_is_refused_by_its_name(doctor, log, encoding, start):
    assert doctor(start + log.encode())[0] == 1
    code, output = doctor(start + log.encode(encoding))
    assert code == 2 and "not UTF-8" in output and encoding[:6].upper() in output


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_the_level_of_a_line_ends_with_it(doctor, ending):
    assert doctor(f"INFO 01-01 10:00:00 [a.py:1] loading{ending}KeyError: 'a'{ending}".encode())[0] == 1


def test_a_compressed_log_is_refused(doctor):
    code, output = doctor(gzip.compress(b"step done\n", mtime=0))
    assert code == 2 and "Unpack" in output


@pytest.mark.parametrize(
    "broken", [b"\xff\xfe", b"\x80", b"\0", "中文字".encode()[:-1], "██".encode()[:-1], b"\xe4\xb8"]
)
def test_a_few_broken_bytes_change_nothing(doctor, broken):
    log = b"step done\n" * 20 + b"token " + broken + b"\n"
    assert doctor(log)[0] == 0
    code, output = doctor(log + "推理报错507035".encode())
    assert code == 1 and "in line 22" in output and "A kernel crashed" in output


TBE = "[ERROR] TBE Subprocess[task_distribute] raise error[], main process disappeared!\n"
DIED = "ERROR 01-07 20:00:59 [core_client.py:564] Engine core proc EngineCore_DP0 died unexpectedly, shutting down client.\n"  # noqa: E501
DEAD = "".join(
    f"(APIServer pid=7) ERROR 01-07 20:00:59 [async_llm.py:829] {line}\n"
    for line in (
        "AsyncLLM output_handler failed.",
        "Traceback (most recent call last):",
        '  File "async_llm.py", line 1, in output_handler',
        "    outputs = await engine_core.get_output_async()",
        "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.",
    )
)
STOP = "^C(APIServer pid=7) INFO 01-07 20:00:58 [launcher.py:100] [shutdown] API server: shutdown triggered\n"
OLD_STOP = "INFO 01-07 20:00:58 [launcher.py:80] Shutting down FastAPI HTTP server.\n"
END = "INFO:     Shutting down\nINFO:     Application shutdown complete.\n"
FINISHED = "Processed prompts:   0%| | 0/4\rProcessed prompts: 100%|██| 4/4 [00:00<00:00]\nPrompt: 'Hello'\n"
INTERRUPTED = "asyncio.exceptions.CancelledError\nKeyboardInterrupt\n[ERROR] 2026-01-07 (PID:7) ERR99999 UNKNOWN\n"


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        ((STOP, DIED, DEAD, END, TBE * 300), 0),
        ((OLD_STOP, END, INTERRUPTED, TBE), 0),
        ((END, TBE), 0),
        ((FINISHED, DIED, TBE), 0),
        ((FINISHED, "step done\n" * 300, FINISHED, DIED), 0),
        ((DIED, DEAD, END, TBE), 1),
        ((TBE,), 1),
        ((FINISHED, DIED, DEAD), 1),
        ((FINISHED, "Processed prompts:  25%| | 1/4\n", DIED), 1),
        ((STOP, DIED, END, "INFO:     Started server process [8]\n", DIED), 1),
        ((STOP, "RuntimeError: NPU out of memory\n", END), 1),
    ],
)
def test_only_a_clean_shutdown_is_no_error(doctor, parts, code):
    assert doctor(("step done\n" * 300 + "".join(parts)).encode())[0] == code


def test_a_line_with_a_code_is_no_repeat_of_one_with_another_number(doctor):
    code, output = doctor(b"sync returned 123456\n" * 300 + b"sync returned 507035\n")
    assert code == 1 and "in line 301" in output


def letters(number):
    return str(number).translate(str.maketrans("0123456789", "ghijklmnop"))


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_a_long_log_is_not_held_in_memory(tmp_path, capsys, ending):
    log = tmp_path / "log"
    steps = "".join(f"INFO 01-01 10:00:00 [a.py:1] step {number} {'.' * 2000}{ending}" for number in range(10_000))
    log.write_text("step done\n" * 200 + steps + "RuntimeError: NPU out of memory")
    main(["doctor", "--log", str(log)])
    tracemalloc.start()
    try:
        assert main(["doctor", "--log", str(log)]) == 1
        assert tracemalloc.get_traced_memory()[1] < log.stat().st_size / 2
    finally:
        tracemalloc.stop()
    assert "memory is used up" in capsys.readouterr().out


def test_both_ends_of_a_log_with_thousands_of_different_lines_are_examined(doctor):
    trouble = "".join(f"answer {letters(number)} is invalid\n" for number in range(3200))
    code, output = doctor(f"No module named 'yaml'\n{trouble}NPU out of memory".encode())
    assert code == 1 and "pip install pyyaml" in output and "memory is used up" in output


def test_a_bundle_has_only_recognised_lines_and_masks_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unlabelled = ["token => { leak }", "no user Xy7leak9Qw3Er5Ty8Ui0Op2", "cannot read /data/leak/model.bin"]
    secrets = [f"ValueError: {letters(number)} {text}" for number, text in enumerate([*LABELLED, *unlabelled])]
    for start in range(0, len(secrets), 15):
        log = ["a leak that nothing marks", "RuntimeError: call aclnnAdd failed", "a leak among an error's lines"]
        log += ["Bad shape.[FUNC:Check][FILE:a.cc]", *secrets[start : start + 15]]
        (tmp_path / "log").write_text("\n".join(log), encoding="utf-8")
        assert main(["doctor", "--log", "log", "--bundle", f"bundle{start}"]) == 1
        bundle = (tmp_path / f"bundle{start}").read_text(encoding="utf-8")
        assert "leak" not in bundle and "call aclnnAdd failed" in bundle and "Bad shape." in bundle
        assert all(f"ValueError: {line.split()[1]} " in bundle for line in log[4:])


STORM = "".join(
    f"(Worker pid=7) ERROR 01-07 20:00:59 [a.py:1] {line}\n"
    for line in ('  File "a.py", line 1, in step', "    except KeyError:", "RuntimeError: copy of float16 failed")
)


@pytest.mark.parametrize(
    ("filler", "middle", "told"),
    [
        (STORM, "RuntimeError: NPU out of memory\n", "memory is used up"),
        (STORM + "code 123456 was sent\n", "code 507035 was sent\n", "A kernel crashed"),
        ("step done\n", f"{STOP}{DIED}{END}" + "step done\n" * 2000 + DIED, "died unexpectedly"),
        ("step done\n", "=== FAILURES ===\n=== summary ===\n" * 500 + "KeyError: 1\n", "KeyError"),
    ],
    ids=["another error", "another number", "the same line after a shutdown", "after pytest's report"],
)
def test_what_is_new_among_repeated_blocks_is_found_and_nothing_else(doctor, monkeypatch, filler, middle, told):
    monkeypatch.setattr("npucompat.doctor.reading._BLOCK", 2**10)
    code, output = doctor((filler * 400 + middle + filler * 400).encode())
    assert code == 1 and told in output and "except KeyError" not in output
    assert output.count("error, in line") + output.count("first, in line") == 1 + (STORM in filler)


def test_an_error_in_a_line_of_chatter_is_still_read(doctor):
    chatter = "".join(f"INFO 01-01 10:00:00 [a.py:1] prompt {letters(number)} cannot fail\n" for number in range(400))
    assert doctor(chatter.encode())[0] == 0
    for hidden in ("call aclnnAdd failed", "done(Worker pid=3) NPU out of memory", "done[rank1]: NPU out of memory"):
        assert doctor(f"{chatter}INFO 01-01 10:00:00 [a.py:1] {hidden}\n{chatter}".encode())[0] == 1
