import csv
import gzip
import io
import json
import re
import subprocess
import sys

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from babi_bench.runs.records import ToolUse
from babi_bench.script import with_declared_types
from babi_bench.suites.calls import is_call
from babi_bench.suites.loading import load_suites
from babi_bench.suites.rows.filling import FillError, Form
from babi_bench.suites.rows.reading import Row, read_rows
from babi_common.errors import BabiError, InputError
from tests.support.bench import by_task, run_bench, step, write_suite

CLEAN = 'id,prompt,expected\n007,"Who, 谁?",Bond\n008,"Two\nlines",1.50\n'
RECORDS = [
    {"id": "007", "prompt": "Who, 谁?", "expected": "Bond"},
    {"id": "008", "prompt": "Two\nlines", "expected": "1.50"},
]
LINES = "\n".join(map(json.dumps, RECORDS))
HOSTILE = "-a'b\"c $(touch ran) `touch ran` \\ ${x} {y} .* ; # 中\n'''\"\"\"\\"


@pytest.fixture
def load(tmp_path):
    def load(content, name="cases.csv", /, **task):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if not task:
            return load_suites([str(tmp_path / name)])
        return load_suites([write_suite(tmp_path, [{"each": name, "prompt": "Go."} | task])])

    return load


def filled(task, **cells):
    return Form(task).fill(Row(2, cells))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        (
            "a.csv",
            'sep=;\n ID ;Prompt;EXPECTED;\n\n007;Who, 谁?;Bond ;\n;;;\n008;"Two\nlines";1.50',
        ),
        ("a.csv", f"Our cases, 2027\n\n{CLEAN}"),
        ("a.tsv", 'id\tprompt\texpected\n007\tWho, 谁?\tBond\n008\t"Two\nlines"\t1.50\n'),
        ("a.jsonl", f"\ufeff\n{LINES}\r\n\n"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        ("a.json", json.dumps(RECORDS)),
        ("a.json", json.dumps({"version": 1, "cases": RECORDS})),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_a_file_of_rows_is_a_suite_however_it_was_saved(load, name, content):
    assert [(task.name, *task.prompts, *task.checks) for task in load(content, name)] == [
        ("007", "Who, 谁?", {"answer_contains": "Bond"}),
        ("008", "Two\nlines", {"answer_contains": "1.50"}),
    ]


def test_rows_without_names_are_numbered_and_one_column_is_not_split(load):
    assert [(t.name, *t.prompts) for t in load("prompt\nHi, you; there\n")] == [
        ("cases-1", "Hi, you; there")
    ]
    tasks = load('name,prompt,tags\nAnn,a,"x, y"\nAnn,b,\n')
    assert [(t.name, t.tags) for t in tasks] == [("cases-1", ("x", "y")), ("cases-2", ())]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt,expected\na,b\n\nc, \n", "row 4 has nothing in `expected`"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b", "expected": 0}', "row 1 has no column `exp"),
        ("a.jsonl", '{"prompt": "a", "expected": []}', "row 1 has nothing in `expected`"),
        ("a.csv", "prompt,Expected output\na,b\n", "name it `expected`"),
        ("a.csv", "question,answer\na,b\n", "no column `prompt`. It has: question, answer"),
        ("a.csv", "prompt,expected\na, b,c\n", "row 2 has more cells than the header"),
        ("a.csv", 'prompt,expected\na,b\n"c,d\ne,f\n', "in row 3, a cell begins with a double"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns are named `Prompt`"),
        ("a.csv", "prompt\n\n", "holds no rows"),
        ("a.csv", CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("a.jsonl", '{"prompt": "a"}\n[1]', "a.jsonl:2: Expected `object`"),
        ("a.json", "[" * 9999, "nested too deeply"),
        ("a.xlsx", "PK", "Save the sheet as CSV"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_rows_are_refused(load, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(content, name)


cells = st.text("ab ,;\t\"'\n中0", min_size=1).map(str.strip).filter(bool)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=3), st.sampled_from(",;\t|"))
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path, text = tmp_path_factory.getbasetemp() / "rows.csv", io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("x", "y"), *rows])
    path.write_text(text.getvalue(), encoding="utf-8")
    assert [tuple(row.cells.values()) for row in read_rows(path, ["x"])] == rows


def test_a_row_fills_every_text_of_its_task(load, tmp_path):
    row = {"Order ID": "007", "n": "3", "who": {"name": "{{ n }}"}, "ask": ["a", "b"], "kind": ""}
    (task,) = load(
        json.dumps(row),
        "cases.jsonl",
        prompt="{{ order_id }} {{ who.name }} {{ '{{' }} x }} {% if kind %}no{% endif %}",
        tags=["{{ ask }}", "{{ kind }}", "all"],
        files={"{{ order id }}.txt": "{{ Order ID }} {{ '{{' }}x}}"},
        checks=[{"max_steps": "{{ n }}"}, {"if": "{{ kind }}", "answer_contains": "{{ kind }}"}],
        script=[step("refund", order="{{ order_id }}", count="{{ n | int }}")],
    )
    assert (task.name, task.prompts) == ("cases-1", ("007 {{ n }} {{ x }} ",))
    assert (task.tags, task.files) == (("a", "b", "all"), {"007.txt": "007 {{x}}"})
    assert (task.checks, task.row) == (({"max_steps": 3},), row)
    assert task.script[0].tool_calls[0].arguments == {"order": "007", "count": 3}
    assert str(tmp_path.resolve() / "cases.jsonl") in task.sources


def test_one_cell_can_hold_all_the_arguments_and_any_name_is_a_column():
    call = {"name": "f", "arguments": "{{ args }}"}
    task = {"checks": [{"tool_called": call}], "script": [{"tool_calls": [call]}]}
    found = filled(task, args='{"a": "007"}')
    assert found["checks"][0]["tool_called"] == found["script"][0]["tool_calls"][0]
    assert found["checks"][0]["tool_called"]["arguments"] == {"a": "007"}
    with pytest.raises(FillError, match="nothing in `default`"):
        filled({"checks": [{"answer_matches": "^{{ default }}"}]}, default="")


def test_if_chooses_rows_and_an_expected_no_is_still_checked(load):
    check = {"if": "{{ want }}", "answer_equals": "{{ want }}"}
    tasks = load("use,want\nyes,no\nNo,a\n,b\n", **{"if": "{{ use }}"}, checks=[check])
    assert [task.checks for task in tasks] == [({"answer_equals": "no"},)]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"prompt": "{{ orders }}"}, "prompt: row 2 of cases.csv has no column `orders`. Did you"),
        ({"prompt": "{{ order | nope }}"}, "cannot fill `{{ order | nope }}`"),
        ({"checks": [{"answer_matches": "^{{ empty }}"}]}, "row 2 of cases.csv has nothing in"),
        ({"check_files": {"c.py": "assert '{{ empty }}' in x"}}, "has nothing in `empty`"),
        ({"checks": [{"if": "{{ empty }}", "max_steps": 1}]}, "no check is left"),
        ({"checks": [{"max_steps": "{{ order }}"}]}, "got `str` (row 2 of cases.csv)"),
        ({"if": "{{ empty }}"}, "this holds for no row"),
        ({"checks": [{"max_steps": 1}, {"if": "{{ order == 7 }}", "max_steps": 2}]}, "for no row"),
        ({"name": "x{{ empty }}"}, "another task is named `x` (row 3 of cases.csv)"),
        ({"files": {"in/{{ path }}": ""}}, "lead out of its place"),
        ({"checks": [{"file_exists": "out/{{ path }}"}]}, "lead out of its place"),
        ({"checks": "{{ order }}"}, "Expected `array`"),
        ({"checks": [{"command": "{{ order }}"}]}, "cannot name the program"),
        ({"checks": [{"command": "pytest {{ flag }}"}]}, "take it as an option"),
        ({"checks": [{"command": "echo $(( {{ path }} ))"}]}, "must be a whole number"),
        ({"checks": [{"command": "echo `echo {{ path }}`"}]}, "only letters"),
        ({"checks": [{"command": "sed 's/a/{{ path }}/' f"}]}, "only letters"),
        ({"check_files": {"c.js": "f('{{ path }}')"}}, "only letters"),
        ({"check_files": {"c.py": "{{ order }}"}}, "where Python needs code"),
        ({"check_files": {"c.py": "assert {{ order }}"}}, "where Python needs code"),
        ({"check_files": {"c.py": "x = {{ order }}(1)"}}, "where Python needs code"),
        ({"each": "../cases.csv"}, "outside the suite's folder"),
    ],
)
def test_a_task_that_a_row_cannot_fill_is_refused(load, task, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load("order,empty,path,flag\n007,,../x,--version\n008,,y,z\n", **task)


SHOW = "import sys; sys.stdout.write"


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {{ x }}",
        "printf %s '{{ x }}' # it's {{ x }}",
        'no=; printf %s "$no{{ x }}"',
        'v={{ x }}; printf %s "$(printf %s "$v" | cat)"',
        'printf %s "$(printf %s "{{ x }}")"',
        "sh -c 'printf %s \"{{ x }}\"'",
        f"PYTHON -c \"{SHOW}('{{{{ x }}}}')\"",
        f"PYTHON -c '{SHOW}({{{{ x }}}})'",
        f"PYTHON - <<EOF\n{SHOW}(rf'{{{{ x }}}}')\nEOF",
        f'PYTHON - <<\'EOF\'\n{SHOW}(b"""{{{{ x }}}}""".decode())  # {{{{ x }}}}\nEOF',
        "head -c -1 <<EOF\n{{ x }}\nEOF",
    ],
)
def test_a_cell_stays_data_in_a_command(command, tmp_path):
    command = command.replace("PYTHON", f"{sys.executable} -SX utf8")
    script = filled({"checks": [{"command": command}]}, x=HOSTILE)["checks"][0]["command"]
    ran = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True)
    assert (ran.stdout.decode(), ran.stderr) == (HOSTILE, b"")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("options", ["-q", "-qE", "-qF -e"])
def test_a_cell_is_no_pattern_to_grep(options):
    cell = r"-a.*[^b]\(c)+$"
    check = filled({"checks": [{"command": f'grep {options} "{{{{ x }}}}"'}]}, x=cell)["checks"][0]
    for text, status in ((cell, 0), (cell.replace(".*", "zz"), 1)):
        ran = subprocess.run(["bash", "-c", check["command"]], input=text.encode())
        assert ran.returncode == status


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("a1 '\"\\{}#\n\r.*[(|$中\0", min_size=1).filter(str.strip))
def test_any_cell_stays_data_in_python_json_and_a_pattern(cell):
    source = "x = ['{{ x }}', f\"{{ x }}\", r'''{{ x }}''']  # {{ x }}"
    files = {"c.py": source, "d.json": '["{{ x }}"]'}
    task = filled({"check_files": files, "checks": [{"answer_matches": "{{ x }}"}]}, x=cell)
    exec(task["check_files"]["c.py"], found := {})
    assert found["x"] == [cell] * 3
    assert json.loads(task["check_files"]["d.json"]) == [cell]
    assert regex.fullmatch(task["checks"][0]["answer_matches"], cell)


def test_in_python_a_bare_cell_is_a_literal_unless_marked_as_code():
    source = "assert {{ f | safe }}({{ a }}, {{ b }}) == {{ c }}"
    task = filled({"check_files": {"c.py": source}}, f="add", a="007", b="[1]", c="exit()")
    assert task["check_files"]["c.py"] == "assert add('007', [1]) == 'exit()'"
    with pytest.raises(FillError, match="a backslash"):
        Form({"check_files": {"c.py": r"x = '\{{ a }}'"}})


@pytest.mark.parametrize(
    ("wanted", "same", "other"),
    [
        ("12.50", 12.5, "12.5"),
        ("12,50", 12.5, 1250),
        ("1,234.00", 1234, 1.234),
        ("007", "007", 7),
        ("TRUE", True, 1),
        (1, 1.0, True),
        (1234, "1234", "01234"),
        ("12345678901234567891", 12345678901234567891, 12345678901234567890),
        ('["a", 1]', ["a", 1], ["a", 1, 2]),
        ({"city": "Oslo"}, {"city": "Oslo", "zip": "1"}, {"city": "oslo"}),
    ],
)
def test_an_argument_matches_by_value(wanted, same, other):
    def holds(found):
        use = ToolUse("f", {"x": found, "more": 1}, "success", "")
        return is_call({"name": "f", "arguments": {"x": wanted}}, use)

    assert (holds(same), holds(other)) == (True, False)


def test_a_number_with_two_readings_is_not_guessed():
    with pytest.raises(BabiError, match="two ways"):
        is_call({"name": "f", "arguments": {"x": "1,234"}}, ToolUse("f", {"x": 1234}, "error", ""))


@pytest.mark.parametrize("output", ['{"state": "paid", "n": 2}', "{'state': 'paid', 'n': 2}"])
def test_a_result_matches_by_text_or_by_fields(output):
    results = ["PAID", {"n": "2"}, "open", {"state": "pai"}]
    use = ToolUse("f", {}, "success", output)
    assert [is_call({"name": "f", "result": r}, use) for r in results] == [True, True, False, False]


def test_a_scripted_call_takes_the_types_that_its_tool_declares():
    kinds = {"a": "number", "b": "string", "c": "boolean", "d": "integer"}
    schema = {"properties": {name: {"anyOf": [{"type": kind}]} for name, kind in kinds.items()}}
    sent = with_declared_types({"a": "1.5", "b": "12", "c": "TRUE", "d": "007", "e": "1"}, schema)
    assert sent == {"a": 1.5, "b": "12", "c": True, "d": "007", "e": "1"}


async def test_rows_run_with_their_scripts_and_checks(tmp_path):
    (tmp_path / "cases.csv").write_text("ID;Limit;Want\n007;1;alpha\n008;1;beta\n")
    (tmp_path / "rules.py").write_text(
        "def knows(trial):\n"
        "    return (trial.task, trial.prompts) == (trial.row['id'], [f'Read {trial.task}.'])"
    )
    arguments = {"file_path": "{{ id }}.txt", "limit": "{{ limit }}"}
    called = {"name": "read_file", "arguments": arguments, "result": "{{ want }}", "times": 1}
    task = {
        "each": "cases.csv",
        "name": "{{ id }}",
        "prompt": "Read {{ id }}.",
        "files": {"{{ id }}.txt": "alpha\nbeta\n"},
        "script": [step("read_file", **arguments), {"text": "Done."}],
        "checks": [{"function": "rules.py:knows"}, {"tool_called": called}],
    }
    run = await run_bench(tmp_path, [task])
    trials = by_task(run)
    assert (trials["007"].outcome, trials["008"].outcome) == ("passed", "failed")
    assert 'read_file({"file_path": "008.txt", "limit": 1}) -> ' in trials["008"].reason
    assert run.detail(trials["007"]).row == {"ID": "007", "Limit": "1", "Want": "alpha"}
