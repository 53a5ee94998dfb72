"""Closes a stock proton connection on its way out, which waits for the broker's answer."""

import contextlib
import os
import signal

from proton import ProtonException
from proton.utils import BlockingConnection

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
while not signal.sigtimedwait([signal.SIGTERM], 0.05):
    with contextlib.suppress(ProtonException):
        connection = BlockingConnection(os.environ["STAYSAIL_BROKER"])
        signal.sigwait([signal.SIGTERM])
        connection.close()
        break
