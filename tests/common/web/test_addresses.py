"""The address rule as a pure function: nothing here opens a connection."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from babi_common.errors import ToolError
from babi_common.features.web.addresses import blocked_kind, is_listed, parse_url

KINDS = {
    "loopback": "127.0.0.1 127.9.9.9 0.0.0.0 ::1 ::",
    "link-local": "169.254.1.1 fe80::1 fe80::1%eth0",
    "multicast": "224.0.0.1 ff02::1",
    "private": "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 198.18.0.1 255.255.255.255 "
    "fd00::1 fec0::1 ::10.0.0.1 64:ff9b:1::1 2001::1",
    None: "1.1.1.1 172.32.0.1 2606:4700::1111",
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_address(kind):
    assert {blocked_kind(address) for address in KINDS[kind].split()} == {kind}


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_inside_ipv6_is_judged_as_itself(ip):
    pair = f"{ip.packed[:2].hex()}:{ip.packed[2:].hex()}"
    forms = (f"::ffff:{ip}", f"64:ff9b::{ip}", f"2002:{pair}::1")
    assert {blocked_kind(form) for form in forms} == {blocked_kind(str(ip))}


def test_a_listed_network_is_open():
    listed = ["example.com", "http://localhost/", "10.1.0.0/16", "fd00::/8"]
    kinds = [blocked_kind(address, listed) for address in ("10.1.2.3", "fd00::1", "10.2.0.1")]
    assert kinds == [None, None, "private"]


@pytest.mark.parametrize(
    ("url", "entry", "listed"),
    [
        ("http://localhost:3000/a", "LocalHost", True),
        ("http://localhost:3000/a", "http://localhost:3000/", True),
        ("http://localhost:3001/a", "localhost:3000", False),
        ("https://wiki.corp./", "wiki.corp:443", True),
        ("http://a.b.corp/", "*.corp", True),
        ("http://notcorp/", "*.corp", False),
        ("http://wiki.corp.example.com/", "wiki.corp", False),
        ("http://wiki.corp@example.com/", "wiki.corp", False),
        ("http://[::1]:80/", "::1", True),
        ("http://[::1]:80/", "[::1]:80", True),
        ("http://[::1]:80/", "::1:80", False),
    ],
)
def test_listed_hosts(url, entry, listed):
    assert is_listed(URL(url), [entry]) is listed


def test_a_bare_name_means_https():
    assert str(parse_url(" Example.com/a b#top ")) == "https://example.com/a%20b"


@pytest.mark.parametrize(
    "text", ["", "file:///notes.txt", "ftp://a/b", "http://", "http://a:99999", "two words"]
)
def test_what_is_not_a_web_address_is_refused(text):
    with pytest.raises(ToolError, match="not an http or https URL"):
        parse_url(text)


@given(st.text("ab.:/@[]%1#? 猫\n\\"), st.sampled_from(["", "http://"]))
def test_any_text_is_a_web_address_or_a_clear_error(text, scheme):
    with suppress(ToolError):
        assert parse_url(scheme + text).scheme in ("http", "https")
