"""A relay on loopback or a Unix socket that can cut its connections, or hold one direction."""

import contextlib
import socket
import threading


def _socket_for(address):
    return socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)


class Proxy:
    """`target` and `listen` are a socket's path or (host, port)."""

    def __init__(self, target, listen=("127.0.0.1", 0)):
        self.target = target
        self.requests_flow, self.replies_flow = threading.Event(), threading.Event()
        self.heal()
        self._ends = set()
        self._listener = _socket_for(listen)
        self._listener.bind(listen)
        self._listener.listen(64)
        name = self._listener.getsockname()
        self.address = name if isinstance(name, str) else f"{name[0]}:{name[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def heal(self):
        self.requests_flow.set()
        self.replies_flow.set()

    def cut(self):
        """Whatever was held back is lost."""
        _shut(*self._ends)

    def close(self):
        _shut(self._listener, *self._ends)
        self._listener.close()
        self.heal()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, _socket_for(self.target) as far, contextlib.suppress(OSError):
            far.connect(self.target)
            for end in (near, far):
                if end.family == socket.AF_INET:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends |= {near, far}
            back = threading.Thread(target=_pump, args=(far, near, self.replies_flow), daemon=True)
            back.start()
            _pump(near, far, self.requests_flow)
            back.join()
            self._ends -= {near, far}


def _pump(source, sink, flows):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            flows.wait()
            sink.sendall(data)
    _shut(source, sink)


def _shut(*ends):
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
