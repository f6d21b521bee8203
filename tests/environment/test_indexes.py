"""The user's indexes are asked as an install would ask them, and their answer is remembered."""

import http.server
import json
import shutil
import ssl
import subprocess
import sys
import threading

import pytest
from packaging.version import Version
from support import index
from support.commands import ROOT, npucompat, run
from support.records import case, run_of

from npucompat.environment.indexes import pages, releases, settings
from npucompat.results.files import write_run


@pytest.fixture
def server(tmp_path, monkeypatch):
    index.add_wheels(tmp_path / "wheels", "2.9.0", "2.9.0.post2", "2.9.0.post3")
    (tmp_path / "matrix.toml").write_text('[[combination]]\ntorch_npu = "2.9.*"')
    with index.serving(tmp_path / "wheels") as server:
        for name, value in index.only(tmp_path, PIP_INDEX_URL=server.url).items():
            monkeypatch.setenv(name, value)
        yield server


def asked_now():
    return releases.published.__wrapped__()


@pytest.mark.parametrize("place", ["index", "folder"])
def test_the_releases_are_those_with_a_wheel_for_this_machine(server, monkeypatch, place):
    index.add_wheels(server.folder, "2.9.0.post4", machine="riscv64")
    index.add_wheels(server.folder, "2.9.0.post6", pythons=["3.9"])
    index.add_wheels(server.folder, "2.30.0rc1", "2.30.0", pythons=["3.13"], requires=">=3.13")
    (server.folder / "torch_npu-2.9.0.post8.tar.gz").touch()
    if place == "folder":
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(server.folder))
    else:
        index.add_wheels(server.folder, "2.9.0.post9")
        server.yanked.add("2.9.0.post9")
    found = asked_now()
    with_wheels = list(filter(found.has_wheel, found.releases(True)))
    assert with_wheels == ["2.9.0", "2.9.0.post2", "2.9.0.post3", "2.30.0rc1", "2.30.0"]
    assert found.python_for("2.30.0") == "3.13" and set(server.requests) <= {"/simple/torch-npu/"}


def test_all_releases_cost_one_request(server):
    assert len(asked_now().wheels) == 3 and len(server.requests) == 1


@pytest.mark.parametrize(
    ("text", "variables", "expected"),
    [
        ('index-url = "{url}"', {}, "2.9.0"),
        ('[pip]\nindex-url = "{url}"\nfind-links = ["flat"]', {}, "2.10.0"),
        ('[[index]]\nurl = "{url}"\ndefault = true\n[[index]]\nurl = "other"', {}, "2.8.0"),
        ('index-strategy = "unsafe-best-match"\nindex-url = "{url}"\nextra-index-url = ["other"]', {}, "2.9.0"),
        (
            '[[index]]\nurl = "{url}"\ndefault = true\n[[index]]\nname = "x"\nurl = "other"\nexplicit = true',
            {},
            "2.9.0",
        ),
        ('no-index = true\nfind-links = ["flat"]', {}, "2.10.0"),
        (
            "",
            {"UV_DEFAULT_INDEX": "a-b={bare}", "UV_INDEX_A_B_USERNAME": "reader", "UV_INDEX_A_B_PASSWORD": "s3cr3t"},
            "2.9.0",
        ),
        ("", {"UV_DEFAULT_INDEX": "{bare}", "NETRC": "netrc"}, "2.9.0"),
    ],
)
def test_the_newest_listed_release_is_the_one_that_uv_takes(server, tmp_path, monkeypatch, text, variables, expected):
    index.add_wheels(tmp_path / "flat", "2.10.0")
    index.add_wheels(other := tmp_path / "other/torch-npu", "2.8.0")
    (other / "index.html").write_text("".join(f'<a href="{one.name}">{one.name}</a>' for one in other.iterdir()))
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login reader password s3cr3t")
    urls = {"url": server.url, "bare": server.url.replace(f"{index.LOGIN}@", "")}
    (tmp_path / "uv.toml").write_text(text.format(**urls))
    (tmp_path / "wanted.txt").write_text("torch_npu")
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(**urls))
    newest = max(asked_now().wheels, key=Version)
    _, chosen = settings.run_uv("pip", "compile", "--no-deps", "--python", sys.executable, "wanted.txt")
    assert newest.startswith(expected) and f"torch-npu=={newest}\n" in chosen


def test_an_index_that_hangs_or_refuses_the_login_gives_way_to_the_remembered_list(server, monkeypatch, capsys):
    earlier = asked_now()
    with monkeypatch.context() as patch:
        patch.setenv("PIP_INDEX_URL", server.url.replace("s3cr3t", "s3cr3t2"))
        assert asked_now().remembered_on == earlier.date
    server.awake.clear()
    monkeypatch.setattr(releases, "_SHORT_WAIT", 0.3)
    assert asked_now().wheels == earlier.wheels
    told = capsys.readouterr().err
    assert "refuses your login" in told and "within 0.3 seconds" in told and "s3cr3t" not in told


def test_stored_results_open_while_the_index_is_down(server, tmp_path):
    name = "torch2.9.0-npu2.9.0-cann8.5.0"
    write_run(tmp_path / "r/a.result.json", run_of("2.9.0", case("sin/out/float32/a"), name=name))
    server.status = 503
    assert "none are remembered" in npucompat("list", cwd=tmp_path, expect=1).stderr
    assert name in npucompat("grid", "r", "--matrix", "matrix.toml", "--format", "md", cwd=tmp_path).stdout
    server.status = 200
    listed = json.loads(npucompat("list", "--json", cwd=tmp_path).stdout)
    assert [(one["torch_npu"], one["range"]) for one in listed] == [("2.9.0", "2.9.*"), ("2.9.0.post2", "2.9.*")]
    server.status = 503
    done = npucompat("grid", "r", "--matrix", "matrix.toml", "--format", "html", cwd=tmp_path)
    assert "stands for 2 releases (by the list remembered from" in done.stdout and "2.9.0, 2.9.0.post2" in done.stdout
    assert "remembered" in done.stderr and "s3cr3t" not in done.stderr + done.stdout
    server.requests.clear()
    npucompat("show", "sin", "--results", "r", cwd=tmp_path)
    npucompat("check", "r", "r", "--op", "sin", cwd=tmp_path)
    sessions = run([sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "-l"], tmp_path, {"PWD": str(tmp_path)})
    assert f"measure({name})" in sessions.stdout and not server.requests


def test_pips_mirror_and_wheel_folder_reach_uv_unless_uv_has_its_own(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex_url = https://mirror.example/simple\nfind-links = {tmp_path} /no/such\n"
    )
    for name in ("PIP_FIND_LINKS", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    variables = settings.uv_variables()
    assert (variables["UV_DEFAULT_INDEX"], variables["UV_FIND_LINKS"]) == (
        "https://mirror.example/simple",
        str(tmp_path),
    )
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://other.example/simple"\ndefault = true\n')
    assert "UV_DEFAULT_INDEX" not in settings.uv_variables()


def test_a_cpu_index_is_used_only_if_it_answers(tmp_path):
    (tmp_path / "cpu/torch").mkdir(parents=True)
    assert pages.package_page((tmp_path / "cpu").as_uri(), "torch").endswith("/cpu/torch/")
    assert pages.package_page((tmp_path / "gone").as_uri(), "torch") == ""


@pytest.fixture
def plain_server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()

    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "SSL_CERT_FILE", "PIP_CERT"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked = []
        yield running
        running.shutdown()


def serve(plain_server, scheme):
    threading.Thread(target=plain_server.serve_forever, args=(0.01,), daemon=True).start()
    return f"{scheme}://127.0.0.1:{plain_server.server_port}"


def test_the_cpu_index_is_asked_through_pips_proxy(plain_server, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", address := serve(plain_server, "http"))
    # Only a proxy is sent the whole address.
    assert [pages.package_page(f"{address}/cpu", "torch")] == plain_server.asked == [f"{address}/cpu/torch/"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_the_cpu_index_is_trusted_by_pips_certificate(plain_server, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=mirror"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    plain_server.socket = context.wrap_socket(plain_server.socket, server_side=True)
    address = serve(plain_server, "https")
    assert pages.package_page(f"{address}/before", "torch") == ""
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "cert"))
    assert pages.package_page(f"{address}/after", "torch") == f"{address}/after/torch/"
