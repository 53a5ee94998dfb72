"""What reaches the terminal, and what happens when nobody reads it."""

import logging
import os
import re
import signal

import staysail
from staysail._cli.output import Notices
from support.acme import JobFailed, Queue
from support.waiting import PATIENCE, eventually

#: Sets the title, clears the screen by a C1 code, reverses text, and forges a line and markup.
NASTY = "<\x1b]0;title\x07\x9b2J\u202e\r\n[/bold]>"
ESCAPED = r"<\x1b]0;title\x07\x9b2J\u202e\r\n[/bold]>"


class Rude(staysail.Managed, schema="acme.rude"):
    text: str = staysail.prop(default=NASTY, doc=NASTY)

    @staysail.gauge
    def broken(self) -> int:
        raise ValueError(NASTY)

    @staysail.method
    def say(self) -> str:
        return NASTY

    @staysail.method
    def fail(self) -> None:
        raise ValueError(NASTY)


def test_control_characters_never_reach_the_terminal_raw(cli, site):
    agent, screen = site.agent(), (50, 250)
    agent.add(Rude())
    agent.emit(JobFailed(job=NASTY))
    assert agent.flush(PATIENCE)
    scripted = cli("get", "acme.rude", "--json")
    watch = cli("get", "acme.rude", "--watch", terminal=screen)
    commands = [
        cli("get", "acme.rude", terminal=screen),
        cli("schema", "acme.rude", terminal=screen),
        cli("call", "worker", "acme.rude", "say", terminal=screen),
        cli("call", "worker", "acme.rude", "fail", terminal=screen),
        cli("events", "--from-start", "--count", 1, terminal=screen),
        scripted,
    ]
    watch.await_text(ESCAPED).signal(signal.SIGINT)
    for command in (*commands, watch):
        # Colours, and the cursor movements of the live table, are the command's own.
        text = re.sub(r"\x1b\[[\d;?]*[mAKhl]|\r+\n|\r(?=\x1b)", "", command.out + command.err)
        assert "]0;title" in text
        assert text.replace("\n", "").isprintable(), repr(text)
    assert scripted.records[0]["values"]["text"] == NASTY


def test_the_librarys_log_is_escaped_and_shows_no_password(capfd):
    Notices().handle(logging.makeLogRecord({"msg": f"amqp://ops:sesame@host said {NASTY}"}))
    assert capfd.readouterr() == ("", f"staysail: amqp://ops@host said {ESCAPED}\n")


def test_a_closed_pipe_ends_a_follower_quietly_and_a_full_disk_does_not(cli, site):
    queue = site.agent().add(Queue(name="inbox"))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        commands = [
            cli("events", stdout=closed),
            cli("get", "acme.queue", "--watch", stdout=closed),
            cli("call", "w*", "acme.queue", "purge", "older_than=1", "--yes", stdout=closed),
        ]
        unsaved = cli("get", "acme.queue", stdout=full)
    for command in commands:
        assert "pipe" not in command.ends(0).err.lower()
    assert queue.purges == [1]
    unsaved.ends(1, "cannot write the output: No space left on device")


def test_ctrl_c_ends_a_command_that_waits_on_a_frozen_broker(cli, hub):
    def connections():
        with open("/proc/net/unix") as table:
            return table.read().count(str(hub.path))

    with hub.frozen():
        before = connections()
        command = cli("get", "acme.queue", "--broker", hub.url)
        eventually(lambda: connections() > before)
        command.signal(signal.SIGINT).ends(1, "interrupted")
