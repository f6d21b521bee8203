"""Deeply nested files and an ASCII locale give an answer or a clear error, and no traceback."""

import pytest
from support.commands import npucompat
from support.records import case, run_of

from npucompat.cli import main
from npucompat.environment.indexes import settings
from npucompat.results.files import write_run

DEEP = "[" * 100_000 + "]" * 100_000


@pytest.mark.parametrize("content", ['{"format": 2, "other": %s}', '{"cases": 1, "other": %s}', "%s"])
def test_a_deeply_nested_result_is_refused(tmp_path, capsys, content):
    (tmp_path / "a.result.json").write_text(content % DEEP)
    assert main(["grid", str(tmp_path)]) == 2
    assert "not a result file" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [f"a = {DEEP}", *(f"[[combination]]\n{key}{'.a' * 2000} = 1" for key in ("torch", "env", "packages"))],
    ids=["lists", "torch", "env", "packages"],
)
def test_a_deeply_nested_matrix_is_refused(tmp_path, capsys, content):
    (tmp_path / "matrix.toml").write_text(content)
    assert main(["list", "--matrix", str(tmp_path / "matrix.toml")]) == 2
    assert "matrix.toml" in capsys.readouterr().err


def test_deeply_nested_settings_of_uv_are_left_to_uv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    without = settings.uv_variables()
    (tmp_path / "uv.toml").write_text(f"a = {DEEP}")
    assert settings.uv_variables() == without


@pytest.mark.parametrize(
    "variables", [{"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "ascii"}]
)
def test_an_ascii_locale_takes_chinese_names_and_texts(tmp_path, variables):
    write_run(
        tmp_path / "结果/a.result.json", run_of("2.9.0", case("sin/out/float32/a", "error", detail="坏"), name="旧")
    )
    (tmp_path / "matrix.toml").write_text(
        '[[combination]]\nid = "新"\ntorch = "2.9.0"\n[suite]\ntests = "测试.py"', encoding="utf-8"
    )
    (tmp_path / "测试.py").write_text("")
    (tmp_path / "日志").write_text("推理报错507035", encoding="utf-8")
    options = {"cwd": tmp_path, "env": variables}
    assert "2.9.0" in npucompat("list", **options).stdout
    assert "A kernel crashed" in npucompat("doctor", "--log", "日志", expect=1, **options).stdout
    npucompat("grid", "结果", "--format", "md", "--badges", "徽章", **options)
    assert (tmp_path / "徽章/旧.svg").is_file()
