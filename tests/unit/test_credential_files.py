"""A password, certificate or key file that cannot be used is named, with the cause."""

import os
import socket
import ssl
import traceback

import pytest
import trustme
from cryptography.hazmat.primitives import serialization as forms

import staysail
import staysail.console
from staysail._amqp import files

SECRET = "Zq7kXw2"
CA = trustme.CA()
CLIENT = CA.issue_cert("client.invalid")
CERTIFICATE, KEY = CLIENT.cert_chain_pems[0].bytes(), CLIENT.private_key_pem.bytes()


def encrypted(form):
    key = forms.load_pem_private_key(KEY, None)
    return key.private_bytes(forms.Encoding.PEM, form, forms.BestAvailableEncryption(b"x"))


def failure(folder, **changes):
    """Files are read before the connection is made, so with sound ones the port refuses it."""
    sound = {"password_file": b"p", "ca_file": CA.cert_pem.bytes()}
    sound |= {"cert_file": CERTIFICATE, "key_file": KEY}
    for name, data in (sound | changes).items():
        (folder / name).write_bytes(data)
    with socket.socket() as closed, pytest.raises(staysail.UnreachableError) as caught:
        closed.bind(("127.0.0.1", 0))
        url = f"amqps://u@127.0.0.1:{closed.getsockname()[1]}"
        staysail.console.connect(url, **{name: folder / name for name in sound})
    return "".join(traceback.format_exception(caught.value))


CASES = [
    ("password_file", b" \r\n", "is empty"),
    ("password_file", SECRET.encode("utf-16-le"), "is not UTF-8"),
    ("password_file", SECRET.encode() + b"\xdf", "is not UTF-8"),
    ("password_file", b"x" * (files.MAX_FILE_BYTES + 1), "is over 4 MiB"),
    ("ca_file", KEY, "holds no certificate"),
    ("ca_file", b"#" + CERTIFICATE, "holds no certificate"),
    ("ca_file", ssl.PEM_cert_to_DER_cert(CERTIFICATE.decode()), "holds no certificate; convert"),
    ("cert_file", CERTIFICATE + CERTIFICATE[:200], "has a certificate that is cut short"),
    ("key_file", CERTIFICATE, "holds no private key"),
    ("key_file", encrypted(forms.PrivateFormat.PKCS8), "is encrypted"),
    ("key_file", encrypted(forms.PrivateFormat.TraditionalOpenSSL), "is encrypted"),
]


@pytest.mark.parametrize(("option", "data", "cause"), CASES, ids=[f"{c[0]} {c[2]}" for c in CASES])
def test_a_bad_file_is_named_with_its_cause(tmp_path, option, data, cause):
    shown = failure(tmp_path, **{option: data})

    assert f"{tmp_path / option} {cause}" in shown
    assert SECRET not in shown


def test_the_key_of_another_certificate_is_named(tmp_path):
    assert "key values mismatch" in failure(tmp_path, key_file=CA.private_key_pem.bytes())


def test_plain_files_still_load_where_there_are_no_memory_files(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")

    assert "connection refused; check that the broker is running" in failure(tmp_path)


def test_a_certificate_that_was_folded_onto_one_line_is_read(tmp_path):
    (tmp_path / "ca").write_bytes(CERTIFICATE.replace(b"\n", b" "))

    assert files.read_pem("CA file", str(tmp_path / "ca"), "CERTIFICATE") == [CERTIFICATE.decode()]
