"""Settings, the bus, the store and YAML files."""

import pytest
from msgspec import Struct

from babi_common.agent.hooks import Stop
from babi_common.agent.structured import load_schema, parse_answer
from babi_common.bus import Bus, FellBehindError
from babi_common.errors import InputError
from babi_common.events import Notice, Token
from babi_common.settings import load_settings
from babi_common.yamlfiles import YamlFile


def test_flags_beat_variables_which_beat_the_config(tmp_path):
    config = '\ufeffmodel = "模型"\r\nmax_steps = 1\r\nmax_retries = 1\r\n'
    (tmp_path / "config.toml").write_bytes(config.encode())
    environ = {"BABI_HOME": str(tmp_path), "BABI_MAX_STEPS": "2", "BABI_MAX_RETRIES": "2"}
    settings = load_settings(environ, max_retries=3, backend=None)
    assert (settings.model, settings.max_steps, settings.max_retries) == ("模型", 2, 3)


def test_a_plugin_file_is_never_looked_for_in_the_current_folder(tmp_path):
    (tmp_path / "config.toml").write_text('tools = ["tools.py:x"]')
    settings = load_settings({"BABI_HOOKS": "hooks.py:y"}, home=tmp_path)
    assert settings.tools + settings.hooks == (f"{tmp_path}/tools.py:x", f"{tmp_path}/hooks.py:y")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (b"max_step = 3", "Did you mean `max_steps`"),
        (b"max_steps = 0", "`max_steps`: Expected `int` >= 1"),
        (b"model = ", "config.toml: Invalid value"),
        ('model = "m"'.encode("utf-16"), "Save it as UTF-8"),
        (b"[mcp_servers.a]", "either `command` or `url`"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, config, cause):
    (tmp_path / "config.toml").write_bytes(config)
    with pytest.raises(InputError, match=cause):
        load_settings(home=tmp_path)


async def test_a_slow_reader_gets_every_event_up_to_its_limit_and_then_an_error():
    bus, received = Bus(), []
    with (
        bus.subscribe("s", max_backlog=3) as slow,
        bus.listen(lambda _, e: received.append(e), "s"),
    ):
        bus.publish("other", Token("x"))
        for text in "abcde":
            bus.publish("s", Token(text))
        assert [(await anext(slow)).text for _ in range(3)] == list("abc")
        with pytest.raises(FellBehindError):
            await anext(slow)
    assert len(received) == 5


async def test_agents_md_is_not_followed_out_of_the_workspace(native_agent, provider, workspace):
    (workspace.parent / "private").write_text("private words")
    (workspace / "AGENTS.md").symlink_to("../private")
    provider.play("Done.")
    events = await native_agent.turn()
    assert "private words" not in str(provider.requests)
    assert "outside the workspace" in events.of(Notice)[0].message


async def test_a_hook_from_python_may_be_a_class_and_must_have_a_point(native_agent, provider):
    class Guard:
        def before_model(self, context, request):
            raise Stop("No.")

    class Misspelt:
        before_modle = Guard.before_model

    for hook, code in [(Guard, "stopped"), (Misspelt(), "bad_input")]:
        native_agent.runner.hooks = [hook]
        assert (await native_agent.turn()).outcome.code == code


class Item(Struct, forbid_unknown_fields=True):
    size: int


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- size: 1\n- size: big", r"f.yaml:2: \[1\].size: Expected `int`"),
        ("- size: 1\n  colour: red", r"f.yaml:2: \[0\].colour: unknown key"),
        ("- size: 1\n  size: 2", "f.yaml:2: `size` is given twice"),
        ("- size: [", "f.yaml:2: "),
        ("[" * 500, "nested more than"),
        ("&a [*a]", "more than 5,000,000 values"),
        (LAUGHS, "more than 5,000,000 values"),
    ],
    ids=range(7),
)
def test_a_bad_yaml_file_is_refused_with_its_place(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        YamlFile(tmp_path / "f.yaml", text).convert(list[Item])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ("[]", "must be an object"),
        ('{"$schema": 7}', "must be the address"),
        ('{"type": "text"}', r"\$.type"),
        ('{"items": {"$ref": "http://localhost/s"}}', "not inside"),
    ],
)
def test_a_bad_schema_is_refused(tmp_path, text, cause):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_schema(tmp_path / "s.json")


def test_a_schema_is_read_by_the_draft_that_it_names(tmp_path):
    text = '{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}'
    (tmp_path / "s.json").write_text(text)
    assert parse_answer('["a", 1]', load_schema(tmp_path / "s.json")) == ["a", 1]
