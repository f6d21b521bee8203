"""An NPU gets the CPU build of torch, also on Arm and behind a proxy."""

import http.server
import platform
import shutil
import ssl
import subprocess
import threading
import zipfile

import pytest

from npucompat.environment import indexes
from npucompat.environment.install import Environment
from npucompat.environment.requirements import Recipe
from npucompat.errors import SetupError
from npucompat.matrix.pythons import RUNNING_PYTHON


@pytest.mark.parametrize(
    ("version", "library", "taken"),
    [("2.10.0", "libc10.so", True), ("2.11.0", "libc10.so", False), ("2.9.0", "libc10_cuda.so", False)],
)
def test_arms_default_wheel_is_taken_only_while_it_is_the_cpu_build(tmp_path, monkeypatch, version, library, taken):
    info = f"torch-{version}.dist-info"
    with zipfile.ZipFile(tmp_path / f"torch-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"torch/lib/{library}", "")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    for name in ("PIP_FIND_LINKS", "NPUCOMPAT_CACHE", "UV_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path if name == "PIP_FIND_LINKS" else tmp_path / name))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    made = Environment(
        Recipe(python=RUNNING_PYTHON, torch=version, torch_npu="", packages=(), build="cpu", cpu_index="")
    )
    if taken:
        made.ensure(lambda: None)
    else:
        with pytest.raises(SetupError, match="needs the CPU build"):
            made.ensure(lambda: None)
    assert made.is_ready() == made.folder.exists() == taken


@pytest.fixture
def server(monkeypatch):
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


def serve(server, scheme):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return f"{scheme}://127.0.0.1:{server.server_port}"


def test_the_cpu_index_is_asked_through_pips_proxy(server, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", address := serve(server, "http"))
    # Only a proxy is sent the whole address.
    assert [indexes.package_page(f"{address}/cpu", "torch")] == server.asked == [f"{address}/cpu/torch/"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_the_cpu_index_is_trusted_by_pips_certificate(server, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=mirror"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    address = serve(server, "https")
    assert indexes.package_page(f"{address}/before", "torch") == ""
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "cert"))
    assert indexes.package_page(f"{address}/after", "torch") == f"{address}/after/torch/"
