import ipaddress
import os
import socket
import zlib
from itertools import cycle, islice, product

import hypothesis
import pytest

from babi_common.backends import backend_names
from babi_common.provider import retries
from babi_common.provider.protocols import CODECS
from babi_common.runner import Runner
from babi_common.session import leases
from babi_common.settings import load_settings
from tests.support.agent import Agent
from tests.support.postgres import new_database
from tests.support.provider import Provider
from tests.support.web import Site

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

OUTSIDE_SETTINGS = ("BABI_", "OPENAI_", "DASHSCOPE_", "ANTHROPIC_", "OLLAMA_")
OUTSIDE_SETTINGS += ("GITHUB_TOKEN", "TAVILY_", "OTEL_", "LANGS")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        help="Run the cross-backend cases on this backend alone: a name or a dotted path.",
    )
    parser.addoption(
        "--protocol",
        action="append",
        choices=list(CODECS),
        help="Run each conformance case over this protocol, on every backend.",
    )
    parser.addoption(
        "--agent-python",
        metavar="PATH",
        help="Run the tests' own agents in this Python, such as one with older frameworks.",
    )
    parser.addoption(
        "--slow",
        action="store_true",
        help="Also run the guides' slow commands. Some of them install packages.",
    )
    parser.addoption(
        "--live",
        action="append",
        default=[],
        metavar="NAME@PROVIDER",
        help="Run tests/test_live.py with this real model, and your keys and config.toml.",
    )


def pytest_generate_tests(metafunc):
    """By default a conformance case meets each backend and each protocol, but not each pair."""
    has_backend, option = "backend" in metafunc.fixturenames, metafunc.config.getoption
    backends = option("backend") or backend_names()
    is_conformance = metafunc.definition.path.parent.name == "conformance"
    own = metafunc.definition.iter_markers("parametrize")
    has_own_protocols = any("protocol" in mark.args[0] for mark in own)
    if has_own_protocols or not (is_conformance and "provider" in metafunc.fixturenames):
        if has_backend:
            metafunc.parametrize("backend", backends)
        return
    marker = metafunc.definition.get_closest_marker("protocols")
    protocols = list(marker.args if marker else CODECS)
    if option("protocol"):
        protocols = [name for name in protocols if name in option("protocol")]
        pairs = list(product(backends, protocols))
    else:
        first = zlib.crc32(metafunc.function.__name__.encode()) % len(protocols)
        turns = zip(cycle(backends), cycle(protocols[first:] + protocols[:first]))
        pairs = list(islice(turns, max(len(backends), len(protocols))))
    if has_backend:
        metafunc.parametrize(("backend", "protocol"), pairs)
    else:
        metafunc.parametrize("protocol", protocols if marker or option("protocol") else ["chat"])


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """No test sees the user's keys, settings or skills, or reaches past loopback."""
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    user_home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(user_home))
    monkeypatch.setenv("BABI_HOME", str(user_home / ".babi"))
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(leases, "RESTART_SECONDS", 0)

    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def require_loopback(host):
        if host not in (None, "localhost") and not _is_loopback(host):
            pytest.fail(f"A test tried to reach {host}")

    def guarded_connect(self, address):
        if self.family != socket.AF_UNIX:
            require_loopback(address[0])
        return connect(self, address)

    def guarded_look_up(host, *arguments, **options):
        require_loopback(host)
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return (tmp_path / "workspace").resolve()


@pytest.fixture
def protocol():
    return "chat"


@pytest.fixture
async def provider(protocol, monkeypatch):
    if protocol != "chat":
        monkeypatch.setenv("BABI_PROTOCOL", protocol)  # For the real command too.
    async with Provider() as server:
        yield server


@pytest.fixture
async def site():
    async with Site() as server:
        yield server


@pytest.fixture
def postgres_url():
    with new_database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """For each database in turn."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else ""


@pytest.fixture
def settings(provider, workspace):
    return load_settings(base_url=provider.url, model="test-model", workspace=workspace)


@pytest.fixture
async def agent(settings, backend):
    """An agent on each backend in turn."""
    async with Runner(settings.replace(backend=backend)) as runner:
        yield Agent(runner)


@pytest.fixture
async def native_agent(settings):
    """For behaviour that no backend has a part in."""
    async with Runner(settings) as runner:
        yield Agent(runner)
