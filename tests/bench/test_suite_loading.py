import gzip
import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from babi_bench.suites import loading
from babi_bench.suites.loading import load_suites
from babi_bench.suites.schema import schema_text
from babi_bench.suites.spec import CheckSpec, TaskSpec
from babi_bench.suites.task import Task
from babi_common.errors import InputError

SCHEMA = Path(__file__).parents[2] / "docs/suite.schema.json"
HEAD = "tasks:\n  - name: one\n    prompt: Go.\n"


@pytest.fixture
def load(tmp_path):
    def load(content, name="suite.yaml", **filters):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_suites([str(tmp_path / name)], **filters)

    return load


def names(tasks):
    return [task.name for task in tasks]


def test_a_task_is_plain_data_with_paths_found_beside_the_suite(load, tmp_path):
    (tmp_path / "project").mkdir()
    (task,) = load(
        "tags: [all]\n"
        "tasks:\n"
        "  - name: one\n"
        "    turns: [First., 第二。]\n"
        "    tags: [own]\n"
        "    workspace: project\n"
        "    files: {./a/b.txt: text}\n"
        "    checks: [{max_tool_calls: 0}]\n"
        "    script: [{text: Done.}]\n"
    )
    assert task.prompts == ("First.", "第二。")
    assert task.tags == ("all", "own")
    assert task.workspace == str(tmp_path.resolve() / "project")
    assert task.files == {"a/b.txt": "text"}
    assert task.checks == ({"max_tool_calls": 0},)
    assert msgspec.json.decode(msgspec.json.encode(task), type=Task) == task


def test_a_suite_saved_on_windows_is_the_same_suite(load):
    text = HEAD + "    files:\n      a.py: |\n        x = 1\n        y = 2\n"
    assert load("\ufeff" + text.replace("\n", "\r\n"), "SUITE.YML") == load(text, "SUITE.YML")


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("chekcs: []", "tasks[0].chekcs: unknown key `chekcs`"),
        ("checks: [{answer_contain: x}]", "checks[0].answer_contain: unknown key"),
        ("checks: [{answer_contains: }]", "answer_contains: Expected `str`"),
        ("checks: [{answer_contains: ''}]", "answer_contains: Expected `str` of length >= 1"),
        ("checks: [{}]", "checks[0]: nothing is checked"),
        ("checks: [{command: ' '}]", "not a command"),
        ("checks: [{command: ls, tool_called: x}]", "its own `-`"),
        ("checks: [{tool_called: x, timeout: 1}]", "timeout: this goes with `command`"),
        ("checks: [{command: ls, trust: [../x]}]", "trust: `../x` is not a path inside"),
        ("checks: [{answer_matches: (}]", "not a regular expression"),
        ("checks: [{answer_schema: {type: strin}}]", "not a JSON Schema"),
        ("checks: [{answer_schema: {requierd: [a]}}]", "Did you mean `required`?"),
        ("checks: [{file_exists: ../x}]", "not a path inside the workspace"),
        ("checks: [{files_unchanged: [a.py]}]", "no file that matches `a.py`"),
        ("checks: [{function: judge}]", "FILE.py:NAME"),
        ("checks: [{function: 'none.py:judge'}]", "none.py: No such file"),
        ("files: {/etc/x: text}", "not a path inside the workspace"),
        ("check_files: {a/../../x: text}", "not a path inside the workspace"),
        ("files: {a: text, a/b: text}", "both a file and a folder"),
        ("turns: [Again.]", "`prompt` or `turns`, not both"),
        ("workspace: missing", "is not a folder"),
        ("workspace: .", "the agent would see the checks"),
        ("flow: missing.yaml", "missing.yaml: No such file"),
        ("script: [{txt: Hello}]", "script[0].txt: unknown key"),
        ("timeout: 0", "timeout: Expected `float` > 0"),
    ],
)
def test_a_bad_task_is_refused_with_file_line_and_cause(load, addition, message):
    with pytest.raises(InputError, match=rf"suite\.yaml:4: .*{re.escape(message)}"):
        load(f"{HEAD}    {addition}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.yaml", "", "begins with `tasks:`"),
        ("s.yaml", "tasks: []", "length >= 1"),
        ("s.yaml", "tasks: [{name: one}]", "needs a `prompt`"),
        ("s.yaml", HEAD + HEAD[7:], "s.yaml:4: tasks[1].name: another task is named `one`"),
        ("s.yam", HEAD, "ends in .yaml"),
        ("s.txt", "\n \n", "holds no tasks"),
        ("s.txt", "提示".encode("gbk"), "not UTF-8"),
        ("s.jsonl", '\n{"task_id": "a"}', "s.jsonl: row 2 has no column `prompt`"),
        ("s.jsonl.gz", gzip.compress(b"{}" * 99)[:-9], "ended before"),
        ("s.jsonl.gz", "{}", "Not a gzipped file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused(load, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(content, name)


def test_an_unknown_suite_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean `faults`"):
        load_suites(["fault"])


def test_a_prompt_file_has_one_task_a_line(load):
    tasks = load("\ufeffSay hello.\r\n\r\n  你好\r\n", "asks.txt")
    assert names(tasks) == ["asks-1", "asks-2"]
    assert [task.prompts for task in tasks] == [("Say hello.",), ("你好",)]
    assert all(task.script and not task.checks for task in tasks)


def test_a_folder_gives_its_suites_in_order_and_may_hold_their_workflows(tmp_path):
    (tmp_path / "b.yml").write_text(HEAD)
    (tmp_path / "a.yaml").write_text("tasks: [{name: trip, flow: plan.yaml, prompt: Oslo}]")
    (tmp_path / "plan.yaml").write_text("steps:\n  plan: {prompt: 'Plan {{ input }}'}\n")
    trip, one = load_suites([str(tmp_path)])
    assert (trip.flow, trip.prompts) == (str(tmp_path.resolve() / "plan.yaml"), ("Oslo",))
    assert one.name == "one"


def test_names_are_unique_across_suites(tmp_path):
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_text(HEAD)
    with pytest.raises(InputError, match=r"b\.yaml: .*`one` is already used in .*a\.yaml"):
        load_suites([str(tmp_path / "a.yaml"), str(tmp_path / "b.yaml")])


def test_quirks_load_by_name_file_and_folder(tmp_path):
    quirk = load_suites(["faults"], limit=1)[0].quirk
    (tmp_path / "q.json").write_bytes(msgspec.json.encode(quirk))
    for path in (tmp_path, tmp_path / "q.json"):
        assert [task.quirk for task in load_suites([str(path)])] == [quirk]


def test_filters(load):
    suite = json.dumps(
        {
            "tasks": [
                {"name": name, "prompt": "Go.", "tags": [tag]}
                for name, tag in [("fix-a", "easy"), ("fix-b", "hard"), ("new[1]", "easy")]
            ]
        }
    )
    assert names(load(suite, only=["FIX-*"])) == ["fix-a", "fix-b"]
    assert names(load(suite, only=["new[1]", "fix-b"])) == ["fix-b", "new[1]"]
    assert names(load(suite, tags=["Easy"])) == ["fix-a", "new[1]"]
    assert names(load(suite, only=["fix-*"], tags=["hard"], limit=1)) == ["fix-b"]
    for filters, message in [
        ({"only": ["fix-a", "fixb"]}, "Did you mean `fix-b`"),
        ({"tags": ["medium"]}, "The tags are: easy, hard"),
        ({"only": ["fix-a"], "tags": ["hard"]}, "No task has both"),
    ]:
        with pytest.raises(InputError, match=message):
            load(suite, **filters)


def test_the_schema_is_current():
    command = "python -m babi_bench.suites.schema > docs/suite.schema.json"
    assert SCHEMA.read_text() == schema_text(), f"Run: {command}"


def test_the_schema_takes_the_built_in_suite_and_marks_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    for path in Path(loading.__file__).with_name(loading.DEFAULT_SUITE).iterdir():
        validator.validate(yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader))
    assert not validator.is_valid({"tasks": [{"name": "a", "checks": [{"comand": "ls"}]}]})


values = st.recursive(
    st.none() | st.integers() | st.text("a./~*(:\0中", max_size=5) | st.just("x.py:f"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["path", "text", "pattern", "$schema", "a"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(TaskSpec.__struct_fields__ + CheckSpec.__struct_fields__), values)
def test_any_value_loads_or_is_refused_with_its_place(load, key, value):
    fields = {key: value} if key in TaskSpec.__struct_fields__ else {"checks": [{key: value}]}
    try:
        outcome = len(load(yaml.dump({"tasks": [{"name": "a", "prompt": "Go."} | fields]})))
    except InputError as error:
        outcome = len(re.findall(r"^\S*suite\.yaml:\d+: tasks\[0\]", error.message))
    assert outcome == 1
