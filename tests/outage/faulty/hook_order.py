"""Registers its exit hook before proton's, so it runs after proton has freed its handles."""

import atexit
import os
import signal
import threading

stopping = threading.Event()


@atexit.register
def stop_the_thread():
    stopping.set()
    thread.join(2)


from proton.handlers import MessagingHandler  # noqa: E402
from proton.reactor import Container  # noqa: E402


class Publisher(MessagingHandler):
    def on_start(self, event):
        self.connection = event.container.connect(os.environ["STAYSAIL_BROKER"])
        event.container.schedule(0.01, self)

    def on_timer_task(self, event):
        if stopping.is_set():
            self.connection.close()
        else:
            event.container.schedule(0.01, self)


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
thread = threading.Thread(target=Container(Publisher()).run, daemon=True)
thread.start()
signal.sigwait([signal.SIGTERM])
