import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from staysail_plugins.process.masking import MAX_ARGUMENT, mask

CASES = {
    "app --password=S3 --port=1": "app --password=*** --port=1",
    "app '--password=S3 S3'": "app --password=***",
    "app --token S3 --verbose": "app --token *** --verbose",
    "app --password -S3": "app --password ***",
    "app --ask-password --token S3": "app --ask-password --token ***",
    "app -apiKey S3 --client-secret S3": "app -apiKey *** --client-secret ***",
    "java -Djavax.net.ssl.keyStorePassword=S3": "java -Djavax.net.ssl.keyStorePassword=***",
    "env PGPASSWORD=S3 AWS_SECRET_ACCESS_KEY=S3 KEY=S3 A=b": (
        "env PGPASSWORD=*** AWS_SECRET_ACCESS_KEY=*** KEY=*** A=b"
    ),
    "sudo /usr/bin/mysql -uroot -pS3 db": "sudo /usr/bin/mysql -uroot -p*** db",
    "sshpass -p S3 ssh h": "sshpass -p *** ssh h",
    "redis-cli -p 6379 -a S3": "redis-cli -p 6379 -a ***",
    "redis-server --requirepass S3": "redis-server --requirepass ***",
    "docker login -p S3": "docker login -p ***",
    "curl -u kim:S3 --user=kim:S3": "curl -u *** --user=***",
    "curl -H 'Authorization: Bearer S3'": "curl -H 'Authorization: ***'",
    "app --broker=amqp://kim:S3@S3/S3@host/v": "app --broker=amqp://kim:***@host/v",
    "app amqp://a:S3@h,amqp://b:S3@i": "app amqp://a:***@h,amqp://b:***@i",
    "git clone https://S3@host/x": "git clone https://***@host/x",
    "app 'kim:S3@tcp(db)/x'": "app 'kim:***@tcp(db)/x'",
    "app --dsn=kim:S3@db/x": "app --dsn=kim:***@db/x",
    "app 'http://h/?a=1&token=S3&b=2'": "app 'http://h/?a=1&token=***&b=2'",
    "app 'Server=x;Pwd=S3;Db=y'": "app 'Server=x;Pwd=***;Db=y'",
    "app --env=DB_PASSWORD=S3": "app --env=DB_PASSWORD=***",
    "psql 'host=x password=S3'": "psql 'host=x password=***'",
    """app '{"password":"S3 S3","a":1}'""": """app '{"password":***,"a":1}'""",
    "sh -c 'TOKEN=S3 app&&mysql -pS3'": "sh -c 'TOKEN=*** app&&mysql -p***'",
    "sh -c 'cd /x && app --token S3 | tee y'": "sh -c 'cd /x && app --token *** | tee y'",
}


@pytest.mark.parametrize(("line", "expected"), CASES.items())
def test_secrets_are_hidden_and_the_rest_stays(line, expected):
    assert mask(shlex.split(line)) == shlex.split(expected)


@pytest.mark.parametrize("line", CASES)
def test_no_depth_of_shells_shows_a_secret(line):
    for _ in range(6):
        argv = ["sh", "-c", line]
        assert "S3" not in str(mask(argv))
        line = shlex.join(argv)


@pytest.mark.parametrize(
    "line",
    [
        "sshd -D -p 22",
        "docker run app:1@sha256:0f",
        "app --password-file /etc/pw --key-file=k --no-password x --keyboard us --author kim",
        "app http://host:80/a?b=c kim@host",
        "app http://host:80/users/@me",
        "sh -c 'echo \"a  b\"; sleep 1'",
    ],
)
def test_harmless_lines_are_unchanged(line):
    assert mask(shlex.split(line)) == shlex.split(line)


def test_a_long_argument_is_masked_before_it_is_cut():
    (masked,) = mask(["x" * (MAX_ARGUMENT - 15) + " amqp://kim:S3S3S3S3@host " + "y" * 100_000])
    assert "S3" not in masked and len(masked) == MAX_ARGUMENT + 1


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab -=:/@'\"\\;\n\udcff", max_size=20), max_size=4), st.text(min_size=1))
def test_whatever_surrounds_it_a_password_is_hidden(others, secret):
    masked = mask([*others, f"--password={secret}"])
    assert masked[len(others) :] == ["--password=***"]
