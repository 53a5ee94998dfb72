"""Writes job queues, and publishes one with no other part of the HTCondor plugin."""

import staysail
from staysail_plugins.condor.queue import JobServer, Mirror, serve_queue
from staysail_plugins.condor.secrets import is_secret
from support.waiting import PATIENCE, eventually

KEY = "36d7bf09dd803890c69d6055f2085afc"
CLAIM = rf'"<127.0.0.1:9618?alias=localhost>#1798189203#2#[Integrity=\"YES\";]{KEY}"'


def header(sequence=1):
    return f"107 {sequence} CreationTimestamp 1798189203\n101 0.0 Job Machine\n"


def change(key, **attributes):
    return "".join(f"103 {key} {name} {text}\n" for name, text in attributes.items())


def new(key, **attributes):
    return f"101 {key} Job Machine\n{change(key, **attributes)}"


def transaction(*records):
    return f"105 \n{''.join(records)}106 \n"


def cluster(number, *statuses, **attributes):
    shared = {"Owner": '"kim"', "Cmd": '"/bin/sleep"', "QDate": 1798189204} | attributes
    jobs = (new(f"{number}.{n}", ProcId=n, JobStatus=s) for n, s in enumerate(statuses))
    return new(f"0{number}.-1", ClusterId=number, **shared) + "".join(jobs)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def replace(path, text):
    """As the schedd compacts."""
    (temporary := path.with_suffix(".tmp")).write_text(text)
    temporary.rename(path)


class QueuePlugin(staysail.Plugin):
    def __init__(self, settings):
        self.path, self.interval = settings["path"], settings.get("interval", 0.02)

    async def run(self, agent):
        server = JobServer(Mirror(), name="schedd")
        await serve_queue(agent, self.offload, self.path, server, interval=self.interval)


def plugins(path, **settings):
    return {"support.job_queue:QueuePlugin": {"path": str(path), **settings}}


class Served:
    """A console's view of an agent named worker that runs ``QueuePlugin``."""

    def __init__(self, console):
        self.console = console
        eventually(lambda: any("condor.job_server" in a.schemas for a in console.agents("*")))

    def get(self, name, **options):
        found = self.console.get(name, timeout=PATIENCE, **options)
        assert not found.failures
        return [record.values for record in found.items]

    @property
    def server(self):
        return eventually(lambda: self.get("condor.job_server"))[0]

    def totals(self):
        """None until the queue has been read."""
        totals = self.server["totals"]
        return {name: count for name, count in totals.items() if count} if totals else None

    def await_totals(self, **totals):
        eventually(lambda: self.totals() == totals)
        return self

    def call(self, method, **arguments):
        return self.console.call("worker", "condor.job_server", method, arguments, timeout=PATIENCE)

    def query(self, **arguments):
        """Every page of ``query_jobs``."""
        after = ""
        while after is not None:
            page = self.call("query_jobs", after=after, **arguments)
            yield from page["jobs"]
            after = page["next"]


def disagreements(ours, theirs):
    """Where ads from the mirror differ from those of ``condor_q -json``, whose expressions and
    lists are written in another syntax, and so are only looked for.
    """
    found = [(id, "is in only one") for id in ours.keys() ^ theirs.keys()]
    for id in ours.keys() & theirs.keys():
        mine = {name.lower(): value for name, value in ours[id].items()}
        for name, value in theirs[id].items():
            literal = not isinstance(value, list | dict) and not str(value).startswith("/Expr(")
            if is_secret(name) or name == "ServerTime":
                continue
            if name.lower() not in mine or (literal and mine[name.lower()] != value):
                found.append((id, name, mine.get(name.lower()), value))
        found += [(id, name, "is extra") for name in mine.keys() - {*map(str.lower, theirs[id])}]
    return found
