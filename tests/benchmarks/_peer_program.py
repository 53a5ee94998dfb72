"""Sends events through one library with its default settings. ``peers_frozen`` runs it."""

import logging
import sys
import time


def ours(url):
    import staysail

    class JobDone(staysail.Event, schema="bench.job_done"):
        job: int

    agent = staysail.start(url)
    return lambda job: agent.emit(JobDone(job=job)), lambda: agent.flush(30), lambda: None


def proton(url):
    from proton import Message
    from proton.reactor import AtMostOnce
    from proton.utils import BlockingConnection

    connection = BlockingConnection(url)
    # Pre-settled, or the first send would block and it would never get as far as its exit.
    sender = connection.create_sender("/exchanges/amq.topic/jobs", options=AtMostOnce())
    return lambda job: sender.send(Message({"job": job})), lambda: None, connection.close


def opentelemetry(url):
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

    provider = LoggerProvider()
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(f"{url}/v1/logs")))
    logger = provider.get_logger("bench")

    def emit(job):
        logger.emit(body="job done", attributes={"job": job})

    return emit, provider.force_flush, lambda: None


def sentry(url):
    import sentry_sdk

    sentry_sdk.init(url.replace("://", "://key@") + "/1")

    def emit(job):
        sentry_sdk.capture_event({"message": "job done", "extra": {"job": job}})

    return emit, lambda: sentry_sdk.flush(30), lambda: None


if __name__ == "__main__":
    logging.basicConfig()
    libraries = {each.__name__: each for each in (ours, proton, opentelemetry, sentry)}
    emit, flush, close = libraries[sys.argv[1]](sys.argv[2])
    emit(0)
    flush()
    print("connected", flush=True)
    for job in range(int(sys.stdin.readline())):
        emit(job + 1)
    print("emitted", flush=True)
    sys.stdin.readline()
    print(time.monotonic(), flush=True)
    close()
