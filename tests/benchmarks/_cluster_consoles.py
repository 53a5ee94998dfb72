"""Consoles that follow every event and call the agents all along, and the verdict on both."""

import contextlib
import itertools
import threading
from collections import Counter, defaultdict

import staysail
import staysail.console

_CALLERS, _PAUSE = 2, 0.5
_calls = itertools.count()


class Operator(contextlib.ExitStack):
    """One console. ``received`` has each agent's event numbers, ``calls`` each call's outcome."""

    def __init__(self, urls, agents, *, subscription=None, **options):
        super().__init__()
        self._urls, self._agents, self._options = urls, agents, options
        self._subscription = subscription
        self._stop_reading, self._stop_calling = threading.Event(), threading.Event()
        self._callers, self._errors = [], []
        self.received, self.gaps, self.calls = defaultdict(list), [], {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            connecting = staysail.console.connect(self._urls, **self._options)
            self.console = stack.enter_context(connecting)
            following = self.console.events(schema="bench.step", subscription=self._subscription)
            reader = self._spawn(self._read, stack.enter_context(following))
            stack.callback(reader.join)
            stack.callback(self._stop_reading.set)
            stack.callback(self.stop_calling)
            self._callers = [
                self._spawn(self._keep_calling, self._agents[number::_CALLERS])
                for number in range(_CALLERS)
            ]
            self.push(stack.pop_all())
        return self

    def _spawn(self, work, argument):
        def guarded():
            try:
                work(argument)
            except Exception as error:
                self._errors.append(error)

        thread = threading.Thread(target=guarded)
        thread.start()
        return thread

    def _read(self, events):
        while not self._stop_reading.is_set():
            with contextlib.suppress(TimeoutError):
                item = events.receive(0.2)
                if isinstance(item, staysail.console.Gap):
                    self.gaps.append(item)
                else:
                    self.received[item.agent].append(item.values["n"])

    def _keep_calling(self, agents):
        for agent in itertools.cycle(agents):
            if self._stop_calling.wait(_PAUSE):
                return
            self.call(agent)

    def call(self, agent, timeout=10.0):
        """Returns done, not run or unknown."""
        call = next(_calls)
        try:
            result = self.console.call(
                agent, "bench.tally", "count", {"call": call}, timeout=timeout
            )
        except (staysail.UnreachableError, staysail.RefusedError):
            outcome = "not run"
        except staysail.OutcomeUnknownError:
            outcome = "unknown"
        else:
            assert result == call, f"call {call} got the answer to {result}"
            outcome = "done"
        self.calls[call] = outcome
        return outcome

    def stop_calling(self):
        self._stop_calling.set()
        for caller in self._callers:
            caller.join()

    def has(self, accepted):
        """Whether it has read as far as these counts. Raises what ended one of its threads."""
        if self._errors:
            raise self._errors[0]
        return all(
            (self.received[agent] or [-1])[-1] >= count - 1 for agent, count in accepted.items()
        )


def judge(operators, accepted, ran):
    """Hold what the consoles saw against the hosts' own record. Every count should be 0."""
    faults = Counter()
    for operator in operators:
        for agent, count in accepted.items():
            numbers = operator.received[agent]
            emitted, seen = set(range(count)), set(numbers)
            faults["events lost"] += len(emitted - seen)
            faults["events repeated"] += len(numbers) - len(seen)
            faults["events out of order"] += sum(b < a for a, b in itertools.pairwise(numbers))
            faults["events never emitted"] += len(seen - emitted)
        faults["gaps declared"] += len(operator.gaps)
    calls = [each for operator in operators for each in operator.calls.items()]
    return {
        **faults,
        "methods run twice": sum(times > 1 for times in ran.values()),
        "calls reported done that never ran": sum(o == "done" and not ran[c] for c, o in calls),
        "calls reported not run that ran": sum(o == "not run" and ran[c] > 0 for c, o in calls),
    }
