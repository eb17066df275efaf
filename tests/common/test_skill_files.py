"""Skills and agents as people write them, and where they are found."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.errors import InputError
from babi_common.features.delegation import load_agents
from babi_common.features.skills import folders, load_skills
from babi_common.features.skills.catalog import build_skill
from babi_common.features.skills.commands import Command, Parameter
from babi_common.features.skills.documents import parse_document
from babi_common.settings import load_settings
from tests.support.definitions import define, write

CLEAN = "---\nname: pdf\ndescription: Use when: forms, or issue #1 表格\n---\n\nBody.\n"
DESCRIPTION = "Use when: forms, or issue #1 表格"


@pytest.fixture
def settings(workspace):
    return load_settings(workspace=workspace)


@pytest.fixture
def skills(workspace):
    (folder := workspace / ".agents/skills").mkdir(parents=True)
    return folder


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("name: pdf\n", ""),
        CLEAN.replace("name: pdf", "Name：pdf # a remark"),
        CLEAN.replace(DESCRIPTION, f'"{DESCRIPTION}"'),
        CLEAN.replace(DESCRIPTION, ">-\n  Use when: forms,\n  or issue #1 表格"),
        CLEAN.replace(DESCRIPTION, "|\n\tUse when: forms,\n\tor issue #1 表格"),
        CLEAN.replace(DESCRIPTION, "\n  Use when: forms,\n  or issue #1 表格"),
        CLEAN.replace(
            "pdf", "pdf\nargument-hint: [a] [b]\nmetadata:\n  name: x\ntools: Read, Bash"
        ),
    ],
)
def test_a_skill_loads_however_it_was_saved(settings, skills, text):
    write(skills / "pdf/SKILL.md", text)
    catalog = load_skills(settings)
    assert [(s.name, s.description, s.body) for s in catalog.items] == [
        ("pdf", DESCRIPTION, "Body.")
    ]
    assert catalog.problems == []


def test_names_and_descriptions_have_defaults(settings, skills):
    write(skills / "notes.MD", "# Notes\n\nTakes\nnotes.\n\nMore.")
    write(skills / "title/skill.md", "# Only a title")
    write(skills / "README.md", "Not a skill.")
    define(skills / "folder/SKILL.md", name="2024", description="[WIP] Years")
    assert [(s.name, s.description) for s in load_skills(settings).items] == [
        ("2024", "[WIP] Years"),
        ("notes", "Takes notes."),
        ("title", "Only a title"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\nname: x\nBody.", "no closing"),
        ("---\nname: [x\n---\nBody.", "bad.md:"),
        ("---\n- a\n---\nBody.", "bad.md:2: front matter is"),
        ("---\nname: x\nname: y\n---\n", "bad.md:3: `name` is given twice"),
        ("---\nname: x\x1b[2J\n---\n", "printable"),
        (CLEAN.encode("gbk"), "not UTF-8"),
        ("\n", "empty"),
        pytest.param(f"---\nx: {'y' * 64_000}\n---\n", "front matter is over", id="wordy"),
        pytest.param("x" * 1_000_001, "larger than the limit", id="large"),
    ],
)
def test_a_broken_skill_is_named_and_skipped(settings, skills, content, cause):
    define(skills / "good.md")
    write(skills / "bad.md", content)
    catalog = load_skills(settings)
    assert [skill.name for skill in catalog.items] == ["good"]
    (problem,) = catalog.problems
    assert "bad.md" in problem
    assert cause in problem


def test_odd_entries_are_named(settings, skills):
    os.mkfifo(skills / "pipe.md")
    (skills / "empty").mkdir()
    (skills / "loop").symlink_to("loop")
    define(skills / "a.md")
    define(skills / "b.md", name="A")
    catalog = load_skills(settings)
    assert [skill.name for skill in catalog.items] == ["a"]
    causes = ["is taken by", "no SKILL.md", "symbolic links", "not a plain file"]
    assert all(cause in problem for cause, problem in zip(causes, catalog.problems, strict=True))


def test_a_later_folder_wins(settings, workspace):
    parents = [Path.home() / ".agents", settings.home, workspace / ".qoder", workspace / ".agents"]
    for number, parent in enumerate(parents):
        path = define(parent / "skills/x.md")
        (skill,) = load_skills(settings).items
        assert (skill.path, skill.source) == (path, "user" if number < 2 else "workspace")
        assert len(load_skills(settings.replace(user_skills=False)).items) == (number >= 2)


def test_a_cached_skill_is_read_again_once_changed(settings, skills, monkeypatch):
    monkeypatch.setattr(folders, "SETTLING_SECONDS", -60)
    define(skills / "x.md", description="Old.")
    assert load_skills(settings).items[0] is load_skills(settings).items[0]
    define(skills / "x.md", description="Newer.")
    assert load_skills(settings).items[0].description == "Newer."


@pytest.mark.parametrize("link", [".agents", ".agents/skills", "X", "X/SKILL.md"])
def test_a_workspace_cannot_link_to_files_outside_it(settings, workspace, tmp_path, link):
    link = link.replace("X", ".agents/skills/x")
    define(tmp_path / "outside/.agents/skills/x/SKILL.md")
    (workspace / link).parent.mkdir(parents=True, exist_ok=True)
    (workspace / link).symlink_to(tmp_path / "outside" / link)
    catalog = load_skills(settings)
    assert catalog.items == []
    assert "leaves the workspace" in catalog.problems[0]


def test_a_workspace_cannot_link_to_babis_home_inside_it(settings, skills, workspace):
    (skills / "x.md").symlink_to(write(workspace / "home/config.toml", "model = 'm'"))
    assert load_skills(settings.replace(home=workspace / "home")).items == []


@pytest.mark.parametrize("link", ["skills", "skills/x.md"])
def test_a_users_link_into_the_workspace_cannot_be_led_out_again(settings, tmp_path, link):
    (settings.workspace / "skills").mkdir()
    (settings.workspace / "skills/x.md").symlink_to(write(tmp_path / "private", "secret"))
    (settings.home / link).parent.mkdir(parents=True)
    (settings.home / link).symlink_to(settings.workspace / link)
    catalog = load_skills(settings)
    assert catalog.items == []
    assert "leaves the workspace" in catalog.problems[0]


def test_the_users_links_and_those_within_a_workspace_are_followed(settings, skills, tmp_path):
    (skills / "near.md").symlink_to(define(settings.workspace / "docs/near.md"))
    (settings.home / "skills").mkdir(parents=True)
    (settings.home / "skills/far").symlink_to(define(tmp_path / "far/SKILL.md").parent)
    assert [skill.name for skill in load_skills(settings).items] == ["far", "near"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("command: a | b", "in a script"),
        ("command: a >b", "in a script"),
        ("command: a 'b", "No closing quotation"),
        ("command: 'a {pth}', parameters: {path: P}", "Did you mean `path`"),
        ("command: a, parameters: {path: P}", "unused"),
        ("command: 'a -{x}', parameters: {x: {type: array}}", "word of its own"),
        ("cmd: a", "unknown key `cmd`"),
    ],
)
def test_a_badly_declared_tool_is_named_and_the_skill_loads(settings, skills, fields, cause):
    define(skills / "x.md", tools=f"\n  - {{name: t, description: T, {fields}}}")
    catalog = load_skills(settings)
    assert catalog.items[0].commands == ()
    assert "x.md:4" in catalog.problems[0]
    assert cause in catalog.problems[0]


@given(st.text(), st.lists(st.text()))
def test_arguments_stay_single_words(text, items):
    parameters = {"text": "", "items": Parameter(type="array"), "n": Parameter(required=False)}
    command = Command("t", "", "{skill_dir}/t --n={n} '|' --text={text} {items}", parameters)
    line = command.line(Path("/a b"), {"text": text, "items": items, "n": None})
    assert shlex.split(line) == ["/a b/t", "|", f"--text={text}", *items]


PIECES = [
    "---\n",
    "\n",
    "name: ",
    "description:",
    "tools:",
    " - ",
    "command: ",
    "!!int ",
    "&a ",
    "*a",
]


@given(st.lists(st.sampled_from([*PIECES, *"[]{}'\"|>#?\t"]) | st.text(max_size=3)))
def test_any_front_matter_loads_or_is_refused_in_words(pieces):
    with suppress(InputError):
        document = parse_document(Path("x.md"), f"---\n{''.join(pieces)}\n---\nBody.")
        skill = build_skill(document, "x", folders.Folder(".", "user", False))
        assert skill.name
        assert "\n" not in skill.name + skill.description


@pytest.mark.parametrize("tools", ["Read, Grep", "[read_file, code_search]", "\n- Read\n- Grep"])
def test_an_agents_tools_are_a_list_or_a_line(settings, workspace, tools):
    path = workspace / ".qoder/agents/a.md"
    define(path, "Review.", tools=tools, skills="pdf", model="inherit", backend="LangGraph")
    (agent,) = load_agents(settings).items
    assert agent.tools == {"read_file", "code_search", "list_skills", "use_skill"}
    assert (agent.prompt, agent.skills) == ("Review.", {"pdf"})
    assert (agent.model, agent.backend) == (None, "langgraph")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"backend": "evil.py:Backend"}, "not an installed backend"),
        ({"backend": "os.system"}, "not an installed backend"),
        ({"backend": "langraph"}, "Did you mean `langgraph`"),
        ({"disallowedTools": "Write"}, "under `tools`"),
        ({"tools": "[read_file"}, "a.md:"),
    ],
)
def test_an_unsafe_or_unclear_agent_is_skipped(settings, workspace, fields, cause):
    define(workspace / ".agents/agents/a.md", **fields)
    roster = load_agents(settings)
    assert roster.items == []
    assert cause in roster.problems[0]


def test_a_model_nickname_means_the_supervisors_model(settings, workspace):
    define(workspace / ".agents/agents/a.md", "Review.", model="sonnet")
    assert load_agents(settings).find("a").model is None
