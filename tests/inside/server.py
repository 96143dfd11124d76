"""Says its port in a file. A caller's first byte chooses: the digest of the rest, or zeros."""

import hashlib
import socketserver
import sys
from contextlib import suppress
from pathlib import Path


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            if self.rfile.read(1) == b"d":
                self.wfile.write(hashlib.file_digest(self.rfile, "sha1").digest())
                return
            zeros = bytes(1 << 20)
            while True:
                self.wfile.write(zeros)


with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
    Path(sys.argv[1]).write_text(str(server.server_address[1]))
    server.serve_forever()
