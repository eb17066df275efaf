import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.agent.arguments import corrected
from babi_common.features.delegation.tools import delegate
from babi_common.features.files import edit_file, read_file, write_file
from babi_common.features.plans import submit_plan, todo_write
from babi_common.features.shell import shell_command
from babi_common.features.skills.tools import use_skill
from babi_common.features.web.fetch import http_request

TODO = {"content": "a", "status": "in_progress"}
EDIT = {"file_path": "a", "old_text": "", "new_text": "1", "replace_all": True}


@pytest.mark.parametrize(
    ("tool", "sent", "meant"),
    [
        (edit_file, {"path": "a", "old_string": "", "new_str": 1, "replaceAll": "True"}, EDIT),
        (read_file, {"filePath": "a", "file_path": "a", "limit": "null"}, {"file_path": "a"}),
        (read_file, {"input": '{"file": ["a"]}'}, {"file_path": "a"}),
        (read_file, {"start_line": "3", "end_line": 4}, {"offset": 3, "limit": 2}),
        (write_file, {"contents": {"é": 1}}, {"content": '{\n  "é": 1\n}\n'}),
        (shell_command, {"cmd": ["bash", "-lc", "a; b"], "description": "x"}, {"command": "a; b"}),
        (shell_command, {"command": ["ls", "-l"], "timeout": None}, {"command": "ls -l"}),
        (shell_command, {"timeout_ms": 1500, "network": 1}, {"timeout": 1.5, "network": True}),
        (todo_write, {"todos": '[{"content": "a", "status": "In Progress"}]'}, {"todos": [TODO]}),
        (todo_write, {"todos": str(TODO)}, {"todos": [TODO]}),
        (todo_write, {"plan": [{"step": "a", "status": "in-progress"}]}, {"todos": [TODO]}),
        (submit_plan, {"steps": "Do it"}, {"steps": ["Do it"]}),
        (use_skill, {"skill": "a"}, {"skill_name": "a"}),
        (delegate, {"tasks": {"prompt": "a"}}, {"tasks": [{"task": "a"}]}),
        (http_request, {"headers": '{"A": 1}'}, {"headers": {"A": "1"}}),
        (http_request, {"body": ["bug"]}, {"body": '["bug"]'}),
    ],
)
def test_a_near_miss_is_corrected(tool, sent, meant):
    assert corrected(sent, tool.parameters) == meant


@pytest.mark.parametrize(
    ("tool", "sent"),
    [
        (read_file, {"file_path": "a", "path": "b"}),
        (read_file, {"file_path": ["a", "b"], "offset": 1.5}),
        (write_file, {"file_path": "a.txt", "content": ["a", "b"], "append": True}),
        (write_file, {"file_path": "a", "content": '["text that is JSON"]'}),
        (write_file, {"file_path": "a", "content": None}),
        (edit_file, {"old_text": 1.10, "new_text": True}),
        (shell_command, {"command": ["cd src", "make"], "cwd": "src", "timeout": "inf"}),
        (submit_plan, {"steps": "one, two"}),
        (submit_plan, {"steps": '["cut off'}),
        (http_request, {"body": {}}),
    ],
)
def test_what_has_two_readings_or_needs_none_is_left(tool, sent):
    assert corrected(sent, tool.parameters) is sent


def test_an_open_schema_keeps_names_and_nulls_that_it_may_mean():
    properties = {"path": {"type": "string"}, "due": {"type": ["integer", "null"]}, "query": {}}
    schema = {"properties": properties, "required": ["path"]}
    sent = {"file_path": "a", "due": None, "q": "x", "description": "y"}
    assert corrected(sent, schema) == {"path": "a", "due": None, "q": "x", "description": "y"}


NAMES = st.sampled_from(
    [
        "path",
        "file_path",
        "content",
        "todos",
        "status",
        "input",
        "offset",
        "end_line",
        "limit",
        "command",
        "cmd",
        "timeout_ms",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["1", "[1]", "{", "{}", "a", 1.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_corrected_arguments_need_no_more_correction(sent):
    for tool in (read_file, write_file, shell_command, todo_write):
        once = corrected(sent, tool.parameters)
        assert corrected(once, tool.parameters) == once
