import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.redaction import Redactor
from babi_common.settings import Keys
from tests.support.workspace import lay_out

TOKEN = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
PEM = "-----BEGIN PRIVATE KEY-----\n{}\n{}\n-----END PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("STRIPE_KEY={}", TOKEN),
        ("STRIPE={}", TOKEN),
        ("export DB_PASSWORD='{}' # rotated", "correct horse battery"),
        ('db.password = "{}"', r"a\"b\\c#d 9"),
        ("DB_PASSWORD={}", "数据库的密码很长"),
        ("DB_PASSWORD={}", "not-my-local-test-cat"),
        ("DB_PASS={}", "sunshine"),
        ("ADMIN_PIN={}", "4821"),
        ("SECRET_KEY_BASE={}", "supersecretvalue"),
        ("AWS_SECRET_ACCESS_KEY={}", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYz9"),
        ("AWS_ACCESS_KEY_ID={}", "AKIAIOSFODNN7QWERTYU"),
        ("DATABASE_URL=postgres://app:{}@db:5432/app", "p@ss%2Fw0rd"),
        ("DATABASE_URL=postgres://postgres:{}@db/postgres", "swordfish"),
        ("REDIS_URL=redis://:{}@cache", "hunter2"),
        ("SENTRY_DSN=https://{}@o1.ingest.example/2", "3f9a1c0b7d2e4f6a8b5c9d0e1f2a3b4c"),
        ("FEED=https://example.com/feed?page=2&api_key={}&x=1", "abc-123-def"),
        ("HOOK_URL=https://hooks.example/services/T01/{}", "aB3dE5fG7hJ9kL1mN3pQ5rS7"),
        ("SQL=Server=db;User Id=sa;Password={};Encrypt=true", "Tr0ub4dor"),
        ("# OLD_TOKEN={}", "last-years-token"),
        ("PORT=1 # was {}", TOKEN),
        ('API_TOKEN="{}', "never-closed-1"),
        ("API_TOKEN: {}", "with-a-colon-1"),
    ],
)
def test_a_secret_is_blanked_and_all_else_is_left(workspace, line, secret):
    text = f"\ufeff{line}\r\nDEBUG=true\r\n"
    lay_out(workspace, {".env": text.format(secret)})
    assert Redactor(workspace).redact(text.format(secret)) == text.format("[key]")


def test_ordinary_values_and_dummies_are_left(workspace):
    text = """DEBUG=true
        PORT=8080
        API_URL=https://api.example.com/v1?page=2
        TOKEN_URL=https://login.example.com/oauth/token
        CDN=https://d1a2b3c4d5e6f7g8h9i0j1.cloudfront.example/assets
        MODEL=claude-3-5-sonnet-20241022
        MAX_TOKENS=4096
        TOKEN_EXPIRES_IN=86400
        USE_API_KEY=false
        AUTHOR=Ada Lovelace
        KEYCLOAK_REALM=customers-eu
        CACHE_KEY=user_profile
        API_KEY_HEADER=X-Api-Key
        GOOGLE_APPLICATION_CREDENTIALS=./keys/service.json
        SSH_KEY=/home/ada/.ssh/id_ed25519
        GIT_COMMIT=679989d1c0b7d2e4f6a8b5c9d0e1f2a3b4c5d6e7
        HANDLER=com.example.AbstractSingletonProxyFactoryBean
        DATABASE_URL=postgres://app:${DB_PASSWORD}@db/app
        PACKAGE=http://localhost:4873/@scope/name
        OPENAI_API_KEY=placeholder
        A_KEY=your-api-key-here
        B_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx
        C_KEY=<paste it>
        D_KEY=${A_KEY}
        E_KEY=
        JWT_SECRET=changeme
        # Get a key: https://example.com/keys
    """
    lay_out(workspace, {".env": text, ".env.example": "DB_PASSWORD=app_password"})
    assert Redactor(workspace).redact(f"{text} app_password") == f"{text} app_password"


@pytest.mark.parametrize("key", ["placeholder", "sk-no-key-required", "not-needed", "lm-studio"])
def test_a_dummy_for_one_of_babis_keys_is_left(key):
    assert Keys(openai=key, github=TOKEN).redact(f"<input {key}={TOKEN}>") == f"<input {key}=[key]>"


@pytest.mark.parametrize(
    "name", [".env.local", "a/b/.ENV", "prod.env", ".envrc", ".env.example", ".git/config"]
)
def test_the_kin_of_env_count(workspace, name):
    lay_out(workspace, {name: f"url = https://{TOKEN}@example.com/a.git\n"})
    assert Redactor(workspace).redact(f"<{TOKEN}>") == "<[key]>"


@pytest.mark.parametrize("name", [".mcp.json", ".vscode/mcp.json"])
def test_the_credentials_of_another_agents_mcp_servers(workspace, name):
    def config(password, option, variable, header):
        arguments = ["-e", "GITHUB_TOKEN", "ghcr.io/github/server", "--no-auth", "--verbose"]
        arguments += [f"postgresql://app:{password}@db/app", "--api-key", option]
        local = {"args": arguments, "env": {"OTHER_KEY": "${OTHER_KEY}", "DB_PASS": variable}}
        remote = {"url": "https://mcp.example/v1", "headers": {"Authorization": header}}
        return json.dumps({"mcpServers": {"local": local, "remote": remote}}, indent=2)

    text = config("hunter2", "abc-123-def", "sunshine", f"Bearer {TOKEN}")
    lay_out(workspace, {name: text})
    assert Redactor(workspace).redact(text) == config(*["[key]"] * 4)


def test_a_common_word_is_blanked_only_where_it_is_the_secret(workspace):
    lay_out(workspace, {".env": "DB_PASSWORD=postgres"})
    text = "image: postgres, {'DB_PASSWORD': '%s'}"
    assert Redactor(workspace).redact(text % "postgres") == text % "[key]"


def test_a_secret_that_is_cut_escaped_or_split_over_lines(workspace):
    lines = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC/BKcwggSjAgEAAoIBAQC7", "VJTUt9Us8cKjMzEfYyji=="
    password = 'pä"ss/w0rd'
    lay_out(workspace, {".env": f"A={TOKEN}\nB_KEY='{PEM.format(*lines)}'\nPW={password}"})
    redact = Redactor(workspace).redact
    assert redact(f"{TOKEN[:20]} [cut] {TOKEN[-15:]} sk_live_") == "[key] [cut] [key] sk_live_"
    assert redact(f"2\t{lines[0]}\n3\t{lines[1]}") == "2\t[key]\n3\t[key]"
    assert redact(f"{json.dumps(password)} p%C3%A4%22ss%2Fw0rd") == '"[key]" [key]'


def test_it_follows_the_files_and_forgets_nothing(workspace):
    redactor = Redactor(workspace)
    for number, name in enumerate([".env", ".env", "new/.env"]):
        lay_out(workspace, {name: f"A_KEY=secret-number-{number}"})
        assert redactor.redact(f"secret-number-0 secret-number-{number}") == "[key] [key]"


def test_a_file_in_utf_16(workspace):
    data = "DB_PASSWORD=pass-1234\r\n".encode("utf-16")
    lay_out(workspace, {".env": data})
    shown = Redactor(workspace).redact(data.decode("utf-16") + data.decode(errors="replace"))
    assert shown.count("[key]") == 2


def test_a_folder_a_pipe_and_a_broken_link_are_passed_over(workspace):
    lay_out(workspace, {".env/pyvenv.cfg": "", "a/.env": b"# caf\xe9\nA=" + TOKEN.encode()})
    os.mkfifo(workspace / ".env.pipe")
    (workspace / ".env.link").symlink_to("gone")
    assert Redactor(workspace).redact(TOKEN) == "[key]"


@given(st.text("A_KEY=\"'#\\\n\r :/@$x1é", max_size=60))
def test_no_text_before_a_secret_hides_it(tmp_path_factory, junk):
    folder = tmp_path_factory.getbasetemp() / "junk"
    lay_out(folder, {".env": f"{junk}\nSTRIPE_KEY={TOKEN}\n"})
    assert TOKEN not in Redactor(folder).redact(TOKEN)
