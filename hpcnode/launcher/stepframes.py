"""Between a step's client and its shepherd: frames of a kind, a length and that many bytes.

A connection can be replaced without loss. The shepherd keeps what it sent until the client says
it has SEEN it, and starts each connection by saying how many inputs it has had.
"""

import struct

# To the shepherd. SEEN comes first, and counts the bytes of frames other than INPUTS_HAD.
# Empty INPUT is its end.
SEEN, INPUT, SIGNAL, RESIZE = range(1, 5)
# From it. TAKEN answers each INPUT. EXIT, or FAILED with a sentence, comes last.
INPUTS_HAD, STDOUT, STDERR, TAKEN, EXIT, FAILED = range(11, 17)
WANTS_SERVER = 17  # only of a rank: see `launcher.world`
DISPLAY_CALLED = 18  # only of a step with a display: see `launcher.tunnels.displays`

CHUNK_BYTES = 1 << 16
# So that a signal never waits behind input which the step does not read.
INPUTS_IN_FLIGHT = 4
TUNNEL_INPUTS_IN_FLIGHT = 16
# Output that a shepherd holds at most, until the client has seen it.
UNSEEN_BYTES, TUNNEL_UNSEEN_BYTES = 1 << 20, 3 << 20

COUNT = struct.Struct("!Q")
PAIR = struct.Struct("!HH")  # rows and columns; or exit code and signal, which is 0 for none
HEADER = struct.Struct("!BI")


def pack(kind: int, data: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(data)) + data


def unpack(buffer: bytearray) -> tuple[int, bytes] | None:
    """Cut the next whole frame from `buffer`. Raises `ValueError` if it is too long."""
    if len(buffer) < HEADER.size:
        return None
    kind, size = HEADER.unpack_from(buffer)
    if size > CHUNK_BYTES:
        raise ValueError("a step's frame is too long")
    if len(buffer) < (end := HEADER.size + size):
        return None
    data = bytes(memoryview(buffer)[HEADER.size : end])
    del buffer[:end]
    return kind, data


class StepClient:
    """The client's side, without I/O: feed it what arrives, and send what it has to say."""

    def __init__(self) -> None:
        self.to_send = bytearray()
        self._received = bytearray()
        self._seen = self._confirmed = self._taken = 0
        self.confirms_at_once, self.most_inputs = True, INPUTS_IN_FLIGHT
        self._inputs: list[bytes] = []  # sent, and not yet taken
        self._is_resumed = False

    @property
    def wants_input(self) -> bool:
        return self._is_resumed and len(self._inputs) < self.most_inputs

    def begin(self) -> None:
        """Call this for each new connection."""
        self._received.clear()
        self.to_send = bytearray(pack(SEEN, COUNT.pack(self._seen)))
        self._confirmed, self._is_resumed = self._seen, False

    def send(self, kind: int, data: bytes) -> None:
        if kind == INPUT:
            self._inputs.append(data)
        if kind != INPUT or self._is_resumed:
            self.to_send += pack(kind, data)

    def receive(self, data: bytes) -> list[tuple[int, bytes]]:
        """The frames of output and of the ending that `data` completes."""
        self._received += data
        frames = []
        while frame := unpack(self._received):
            kind, body = frame
            if kind == INPUTS_HAD:
                for missed in self._inputs[COUNT.unpack(body)[0] - self._taken :]:
                    self.to_send += pack(INPUT, missed)
                self._is_resumed = True
                continue
            self._seen += HEADER.size + len(body)
            if kind == TAKEN:
                self._taken += 1
                del self._inputs[:1]
            else:
                frames.append(frame)
        if self.confirms_at_once:
            self.confirm()
        return frames

    def confirm(self, least_bytes: int = 1) -> None:
        """Let the shepherd forget what has come, and send more."""
        if self._seen - self._confirmed >= least_bytes:
            self.to_send += pack(SEEN, COUNT.pack(self._seen))
            self._confirmed = self._seen
