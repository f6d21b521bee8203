"""Installs take their settings from pip."""

from npucompat.environment import indexes


def test_pips_mirror_and_wheel_folder_reach_uv_unless_uv_has_its_own(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex_url = https://mirror.example/simple\nfind-links = {tmp_path} /no/such\n"
    )
    for name in ("PIP_FIND_LINKS", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    variables = indexes.uv_variables()
    assert (variables["UV_DEFAULT_INDEX"], variables["UV_FIND_LINKS"]) == (
        "https://mirror.example/simple",
        str(tmp_path),
    )
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://other.example/simple"\ndefault = true\n')
    assert "UV_DEFAULT_INDEX" not in indexes.uv_variables()


def test_a_cpu_index_is_used_only_if_it_answers(tmp_path):
    (tmp_path / "cpu/torch").mkdir(parents=True)
    assert indexes.package_page((tmp_path / "cpu").as_uri(), "torch").endswith("/cpu/torch/")
    assert indexes.package_page((tmp_path / "gone").as_uri(), "torch") == ""
