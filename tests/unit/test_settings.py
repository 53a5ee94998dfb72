"""A mistake in a plugin's settings is named by its key, its cause and a near match."""

from typing import Literal

import pytest

import staysail
from staysail.settings import Bytes, Seconds, Section, read


class Probe(Section):
    kind: Literal["tcp", "http"]
    period: Seconds = Seconds(5)
    limit: Bytes | None = None
    port: int | None = None

    def __post_init__(self):
        if self.port == 0:
            raise ValueError("port 0 is no port")


class Top(Section):
    probe: list[Probe]


def test_durations_and_sizes_are_numbers_or_text():
    probes = [{"kind": "tcp", "period": "1m30s", "limit": "2KiB"}, {"kind": "tcp", "period": 90}]
    assert read(Top, {"probe": probes}).probe == [Probe("tcp", 90, 2048), Probe("tcp", 90)]


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        ({"perod": 1}, "probe[0].perod: there is no such key; try 'period'"),
        ({"kind": "htp"}, "probe[0].kind: 'htp' is not a choice; try 'http'"),
        ({}, "probe[0].kind: this key is needed"),
        ({"kind": "tcp", "port": "x"}, "probe[0].port: expected a whole number, got text"),
        ({"kind": "tcp", "port": 0}, "probe[0]: port 0 is no port"),
        (
            {"kind": "tcp", "limit": 0.5},
            'probe[0].limit: expected whole bytes or text such as "1.5MB", got 0.5',
        ),
        *(
            (
                {"kind": "tcp", "period": bad},
                f'probe[0].period: expected a number above 0 or text such as "30s", got {bad!r}',
            )
            for bad in ("soon", True, 0, float("nan"))
        ),
    ],
)
def test_a_mistake_is_named(probe, message):
    with pytest.raises(staysail.ConfigError) as caught:
        read(Top, {"probe": [probe]})
    assert str(caught.value) == message
