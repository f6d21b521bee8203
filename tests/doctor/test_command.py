"""The doctor command examines an environment, and writes a bundle."""

from support import cann_folders
from support.commands import npucompat

from npucompat.model.records import FORMAT, Asked, Run
from npucompat.results.files import write_run


def test_doctor_names_the_script_to_source_when_the_import_is_broken(tmp_path):
    home = cann_folders.new_layout(tmp_path / "Ascend", "9.2.0")
    done = npucompat(
        "doctor", cwd=tmp_path, env={"HOME": str(tmp_path), "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}, expect=1
    )
    assert (
        "libhccl.so" in done.stdout
        and f"source {home}/set_env.sh" in done.stdout
        and "yes, with CANN 9.2.0" in done.stdout
    )


def test_doctor_runs_a_first_operator_and_names_the_packages_that_cann_lacks(tmp_path, on_test_kernels):
    done = npucompat("doctor", cwd=tmp_path, env=on_test_kernels, expect=1)
    assert "a first operator on Ascend910B3: fine" in done.stdout and "pathlib2" in done.stdout


def test_an_unknown_error_is_shown_with_its_codes_and_fails(tmp_path):
    log = "RuntimeError: NPU function error: AclrtSynchronizeStream(stream), error code is 507011\r\n"
    (tmp_path / "log").write_text(log, encoding="utf-8-sig")
    shown = npucompat("doctor", "--log", "log", cwd=tmp_path, expect=1).stdout
    assert log.strip() in shown and "507011: a graph or model failed" in shown and "To fix it" not in shown
    assert "No error" in npucompat("doctor", "--log", "-", cwd=tmp_path, input="step 1: loss 0.5\n").stdout
    assert "empty" in npucompat("doctor", "--log", "-", cwd=tmp_path, input="", expect=2).stderr


def test_a_warning_is_shown_and_is_no_failure(tmp_path):
    log = "[W a.cpp:1] Warning: Device do not support double dtype now\n"
    shown = npucompat("doctor", "--log", "-", cwd=tmp_path, input=log).stdout
    assert "gave float32" in shown and "No error" in shown


def test_a_bundle_has_the_causes_and_logs_but_no_secret_and_replaces_no_file(tmp_path):
    (tmp_path / "matrix.toml").write_text(
        "".join(f'[[combination]]\ntorch = "2.{n}.0"\nenv = {{ MY_KEY = "of-matrix-{n}" }}\n' for n in (8, 9))
    )
    results = tmp_path / "npucompat-results"
    run = Run(format=FORMAT, asked=Asked(id="a"), date="", suite="", judging_version="1", not_run="the stored cause")
    write_run(results / "a.result.json", run)
    (results / "b.result.json").write_text("{")
    (results / ".work/a/1").mkdir(parents=True)
    (results / ".work/a/1/pytest.log").write_text(
        "OSError: the runner's start: of-matrix-8 of-matrix-9 of-the-shell https://me:hunter22@corp.example/x\n"
        + "unrecognised\n" * 1000
        + "KeyError: the runner's end in /home/alice/a.py"
    )
    options = {"cwd": tmp_path, "env": {"HF_TOKEN": "of-the-shell", "ASCEND_HOME_PATH": ""}}
    npucompat("doctor", "--bundle", "report.txt", expect=1, **options)
    text = (tmp_path / "report.txt").read_text()
    for part in ("torch_npu", "libhccl.so", "the stored cause", "damaged", "runner's start", "runner's end"):
        assert part in text
    for secret in ("of-matrix", "of-the-shell", "hunter22", "corp.example", "alice", "unrecognised"):
        assert secret not in text
    assert "exists" in npucompat("doctor", "--bundle", "report.txt", expect=2, **options).stderr
    assert (tmp_path / "report.txt").read_text() == text
