"""Loses events, in the way that its argument names.

overflow   a burst that is larger than its ring
last       the very last event, which no later one shows to be missing
journal    it deletes its journal on the way out
"""

import os
import shutil
import signal
import sys

import staysail


class Tick(staysail.Event, schema="faulty.tick"):
    text: str = "x" * 1000


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
agent = staysail.start(ring_bytes=2**14)
while sys.argv[1] == "overflow" and agent.emit(Tick()):
    pass
agent.emit(Tick(text=""))
signal.sigwait([signal.SIGTERM])
agent.emit(Tick(text="x" * 2**14 if sys.argv[1] == "last" else ""))
agent.close()
if sys.argv[1] == "journal":
    shutil.rmtree(os.environ["STAYSAIL_STATE_DIR"])
