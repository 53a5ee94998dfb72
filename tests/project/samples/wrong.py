"""Mistakes that strict mypy must catch. Each comment gives the code of the error on its line."""

from right import JobFailed, Queue

import staysail
from staysail.console import BlockingConsole, Record


def daemon(agent: staysail.Agent, queue: Queue) -> None:
    staysail.start(nmae="worker")  # error: call-arg
    staysail.start(labels=["ams"])  # error: arg-type
    Queue()  # error: call-arg
    Queue(name=7)  # error: arg-type
    JobFailed(job="7.0", cause="disk")  # error: call-arg
    queue.limit = "many"  # error: assignment
    queue.handled = 5  # error: assignment
    queue.purge("old")  # error: arg-type
    agent.emit(queue)  # error: arg-type
    agent.add(JobFailed(job="7.0"))  # error: type-var


def operator(console: BlockingConsole, record: Record) -> str:
    print(record.to(Queue).limt)  # error: attr-defined
    record.to(JobFailed)  # error: type-var
    inbox = console.remote("worker@ams", Queue)
    inbox.call(Queue.purge, "old")  # error: call-overload
    inbox.call(Queue.purge)  # error: call-overload
    return inbox.call(Queue.purge, 60.0)  # error: return-value
