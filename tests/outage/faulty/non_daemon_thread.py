"""Stops its thread in an exit hook. Python joins a non-daemon thread before it runs any."""

import atexit
import contextlib
import signal
import socket
import sys
import threading

stopping = threading.Event()


def stay_connected(host, port):
    while not stopping.wait(0.05):
        with contextlib.suppress(OSError), socket.create_connection((host, port)) as link:
            link.sendall(b"AMQP\x03\x01\x00\x00")
            stopping.wait()


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
atexit.register(stopping.set)
threading.Thread(target=stay_connected, args=sys.argv[1:]).start()
signal.sigwait([signal.SIGTERM])
