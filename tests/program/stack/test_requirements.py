"""--with and --with-requirements take what people write. The wheels are tiny, and uv is real."""

import base64
import functools
import hashlib
import http.server
import threading

import pytest
from support.commands import npucompat
from support.wheels import add_requirements, install_only_from, wheel

from npucompat.environment.python.requirements import read_requirements
from npucompat.errors import InputError

PROJECT = """
[build-system]
requires = ["msgspec"]
build-backend = "setuptools.build_meta"
[project]
name = "mine"
version = "1"
dependencies = [
    "torch==2.1.0", "torch_npu==2.1.0",
    "b<2",
]
[tool.setuptools]
py-modules = []
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    add_requirements(folder := tmp_path / "wheels")
    for name, version in (("torch", "2.9.0"), ("b", "1"), ("b", "2"), ("c", "1"), ("c", "2")):
        wheel(folder, name, version)
    install_only_from(folder, tmp_path, monkeypatch)
    return folder


def execute(folder, *words, **options):
    listing = "cd $VIRTUAL_ENV/lib/*/site-packages && ls -d *.dist-info"
    return npucompat("exec", "2.9.0", "--device", "cpu", *words, "--", "sh", "-c", listing, cwd=folder, **options)


def installed(folder, *words):
    names = (name.removesuffix(".dist-info") for name in execute(folder, *words).stdout.split())
    return {name for name in names if not name.endswith("-99") and not name.startswith("setuptools")}


def test_a_file_as_people_write_it(tmp_path, index):
    (own := tmp_path / "lists" / "own wheels").mkdir(parents=True)
    digest = hashlib.sha256(wheel(own, "a").read_bytes()).hexdigest()
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "lists/base.txt").write_text('-f "own wheels"\n-c pins.txt\n-r ../r.txt\nC  # 注释', encoding="utf-16")
    (tmp_path / "lists/pins.txt").write_text("c==1\ntorch==2.1.0\nunused==1")
    lines = [
        "# all",
        "--require-hashes",
        "-r lists/base.txt",
        "Torch_NPU == 2.1.0",
        "torch==2.1.0 \\",
        " --hash=sha256:00",
    ]
    lines += ["a==1 \\", f"    --hash=sha256:{digest}  ", "-e .", "nothing; sys_platform == 'win32'"]
    (tmp_path / "r.txt").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    assert installed(tmp_path, "--with-requirements", "r.txt") == {"torch-2.9.0", "a-1", "b-1", "c-1", "mine-1"}
    (tmp_path / "r.txt").write_text(f"-f '{own}'\na==1 --hash=sha256:{'0' * 64}")
    assert "Hash mismatch" in execute(tmp_path, "--with-requirements", "r.txt", expect=1).stderr


def test_a_project_gives_its_dependencies_or_itself(tmp_path, index):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    assert installed(tmp_path, "--with-requirements", "pyproject.toml") == {"torch-2.9.0", "b-1"}
    (tmp_path / "pyproject.toml").write_text(PROJECT.partition("[project]")[0])
    (tmp_path / "setup.py").write_text(
        "import setuptools\nsetuptools.setup(name='old', version='1', packages=[], install_requires=['torch<2', 'c'])"
    )
    assert installed(tmp_path, "--with", "-e", ".") == {"torch-2.9.0", "c-2", "old-1"}


def test_each_line_knows_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    found = read_requirements([], [tmp_path / "pyproject.toml"])
    assert [line.place for line in found.lines] == ["pyproject.toml:10: b<2"] and found.replaced == (
        "torch",
        "torch-npu",
    )
    assert read_requirements(["."], []) == read_requirements(["-e ."], [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("numpy=1", "r.txt:2: 'numpy=1' is no requirement"),
        ("-r missing.txt", "Cannot read .*missing.txt"),
        ("--index-url", "r.txt:2: --index-url needs a value"),
        ("--user", "r.txt:2: --user is not an option"),
        ("-f 'open", "r.txt:2: No closing quotation"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "r.txt").write_text(f"numpy\n{line}")
    with pytest.raises(InputError, match=message):
        read_requirements([], [tmp_path / "r.txt"])


class Folder(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:s3cr3t').decode()}":
            self.send_error(401)
        elif "t0ken" in self.path:
            self.send_error(400)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


def test_a_login_reaches_the_index_and_nothing_else(tmp_path, index, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    (served := tmp_path / "served" / "private").mkdir(parents=True)
    wheel(served, "private")
    wheel(served.parent, "direct")
    variables = {"WORD": "s3cr3t", "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Folder, directory=served.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://me:${{WORD}}@127.0.0.1:{server.server_port}"
        (tmp_path / "r.txt").write_text(f"-i {url}\nprivate\n{url}/direct-1-py3-none-any.whl")
        works = execute(tmp_path, "--with-requirements", "r.txt", env=variables)
        (tmp_path / "r.txt").write_text(f"-i {url}/t0ken/simple\nb")
        words = ["2.9.0", "2.9.0", "--device", "cpu", "--with-requirements", "r.txt", "--", "true"]
        fails = npucompat("check", *words, cwd=tmp_path, env=variables, expect=3)
        server.shutdown()
    assert "private-1" in works.stdout and "direct-1" in works.stdout
    stored = b"".join(file.read_bytes() for file in (tmp_path / "cache").rglob("*") if file.is_file())
    told = (works.stderr + fails.stdout + fails.stderr).encode()
    assert [word for word in (b"s3cr3t", b"t0ken") if word in told + stored] == []
