"""What tests/fuzz/fuzz.py has found, each as a user would have met it."""

import pytest

from staysail._journal.formats import write_label
from support.acme import Tick
from support.waiting import take


@pytest.mark.parametrize("stream", ["a.b", "é", "ab" * 33, "ab" * 8 + "\n", None, ["ab" * 8]])
def test_a_run_label_with_an_invalid_stream_leaves_heartbeats_readable(hub_site, tmp_path, stream):
    (slot := tmp_path / "worker" / "1").mkdir(0o700, parents=True)
    (slot / "run").write_bytes(write_label("run", {"stream": stream, "epoch": 41}))

    hub_site.agent(state_dir=tmp_path).emit(Tick(n=1))
    console = hub_site.console()

    # The epoch shows that the label was read.
    assert [(a.name, a.state, a.epoch) for a in console.agents()] == [("worker", "alive", 42)]
    with console.events(from_start=True) as events:
        assert take(events, 1)[0].values == {"n": 1}
    assert console.status.dropped == {}
