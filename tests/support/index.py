"""A package index on this machine, with made-up wheels of torch_npu."""

import base64
import contextlib
import http.server
import os
import platform
import threading
import zipfile

LOGIN = "reader:s3cr3t"


def add_wheels(folder, *releases, pythons=("3.10", "3.11", "3.12", "3.13", "3.14"), machine=None, requires=">=3.8"):
    folder.mkdir(parents=True, exist_ok=True)
    for release in releases:
        for python in (f"cp{one.replace('.', '')}" for one in pythons):
            tag = f"{python}-{python}-manylinux2014_{machine or platform.machine()}"
            with zipfile.ZipFile(folder / f"torch_npu-{release}-{tag}.whl", "w") as wheel:
                wheel.comment = requires.encode()
                info = f"torch_npu-{release}.dist-info"
                wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {release}\n")
                wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
                wheel.writestr(f"{info}/RECORD", "")


def only(folder, **settings):
    """Variables with which uv and pip know of no other place, and npucompat remembers nothing."""
    unset = {name: "" for name in os.environ if name.startswith("PIP_")}
    caches = {"UV_CACHE_DIR": str(folder / "uv"), "NPUCOMPAT_CACHE": str(folder / "cache")}
    return unset | caches | {"PIP_CONFIG_FILE": os.devnull, "UV_HTTP_RETRIES": "0"} | settings


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.awake.wait()
        is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
        status = 401 if not is_known else 404 if self.path != "/simple/torch-npu/" else self.server.status
        links = (
            f'<a href="/{wheel.name}" data-requires-python="{zipfile.ZipFile(wheel).comment.decode()}"'
            f"{' data-yanked' * (wheel.name.split('-')[1] in self.server.yanked)}>{wheel.name}</a>"
            for wheel in self.server.folder.glob("*.whl")
        )
        page = "".join(links).replace('">=', '"&gt;=').encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    """It wants a login, gives no hashes, and serves the page alone: listing must download no wheel."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.requests, server.status, server.yanked = folder, [], 200, set()
        server.awake, server.url = threading.Event(), f"http://{LOGIN}@127.0.0.1:{server.server_port}/simple"
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.awake.set()
            server.shutdown()
