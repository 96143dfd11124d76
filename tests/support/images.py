"""Container images that are built from Debian's busybox, and a registry for them on loopback."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OCI = "application/vnd.oci.image"


def build_folder(folder):
    """An unpacked image, which has /inside where the machine has not."""
    (folder / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "bin/busybox")
    listed = subprocess.run(["busybox", "--list"], capture_output=True, text=True, check=True)
    for name in set(listed.stdout.split()) - {"busybox"}:
        (folder / "bin" / name).symlink_to("busybox")
    (folder / "inside").write_text("the image\n")
    return folder


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _described(data, kind):
    return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}


class OciImage:
    def __init__(self, folder, env):
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)
        self.layer = layer.getvalue()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": [f"{name}={value}" for name, value in env.items()]},
            "rootfs": {"type": "layers", "diff_ids": [_digest(self.layer)]},
        }
        self.config = json.dumps(config).encode()
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": _described(self.config, "config.v1+json"),
            "layers": [_described(self.layer, "layer.v1.tar")],
        }
        self.manifest = json.dumps(manifest).encode()

    def save(self, path):
        """As `docker save` would."""
        index = [{"Config": "config.json", "RepoTags": ["tiny:1"], "Layers": ["layer.tar"]}]
        files = {"manifest.json": json.dumps(index).encode(), "config.json": self.config}
        with tarfile.open(path, "w") as archive:
            for name, data in (files | {"layer.tar": self.layer}).items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))


class Registry(ThreadingHTTPServer):
    """Serves `image` as tiny:1. While `is_open` is cleared, its layer is held back."""

    def __init__(self, image):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.layer_path = f"/v2/tiny/blobs/{_digest(image.layer)}"
        self.served = {
            "/v2/": b"{}",
            "/v2/tiny/manifests/1": image.manifest,
            f"/v2/tiny/manifests/{_digest(image.manifest)}": image.manifest,
            f"/v2/tiny/blobs/{_digest(image.config)}": image.config,
            self.layer_path: image.layer,
        }
        self.asked = Counter()
        self.is_open = threading.Event()
        self.is_open.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def fetches(self):
        return self.asked[self.layer_path]

    def handle_error(self, request, address):
        """Clients try TLS first, and some are killed."""


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x16":  # TLS, which has no line end to wait for
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_HEAD(self):
        data = self.server.served.get(self.path)
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", f"{_OCI}.manifest.v1+json")
        self.send_header("Content-Length", str(len(data or b"")))
        self.send_header("Docker-Content-Digest", _digest(data or b""))
        self.end_headers()

    def do_GET(self):
        self.server.asked[self.path] += 1
        if self.path == self.server.layer_path:
            self.server.is_open.wait()
        self.do_HEAD()
        self.wfile.write(self.server.served.get(self.path, b""))

    def log_message(self, *_):
        pass
