"""A slow network link on loopback."""

import contextlib
import socket
import threading
import time

_PACKET_BYTES = 4096


class SlowLink:
    """A TCP proxy that carries `bps` each way on each connection, and nothing while `flowing` is cleared."""

    def __init__(self, target_port, bps=float("inf"), port=0):
        self.bps, self.flowing, self._target = bps, threading.Event(), ("127.0.0.1", target_port)
        self.flowing.set()
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(self._target) as far:
            back = threading.Thread(target=self._carry, args=[far, near], daemon=True)
            back.start()
            self._carry(near, far)
            back.join()

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while packet := source.recv(_PACKET_BYTES):
                self.flowing.wait()
                time.sleep(8 * len(packet) / self.bps)
                sink.sendall(packet)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
