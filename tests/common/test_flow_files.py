"""What is refused before a workflow runs, its templates, and its picture."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.errors import BabiError, InputError
from babi_common.flows import templates
from babi_common.flows.graph import mermaid
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.flows.templates import prompt_template


def load(folder, *steps, **options):
    (folder / "f.yaml").write_text("steps:\n" + "".join(f"  {step}\n" for step in steps))
    return load_flow(folder / "f.yaml", **options)


TYPED = "a: {prompt: a, schema: {properties: {topic: {}}}}"


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (
            ["a: {prompt: a, needs: b}", "b: {prompt: b, needs: a}"],
            r":2: steps.a.needs: .*a -> b -> a",
        ),
        (
            ["abc: {prompt: a}", "b: {prompt: b, needs: [abd]}"],
            r":3: .*no step `abd`. Did you mean `abc`",
        ),
        (["a: {prompt: '{{ inptu }}'}"], ":2: steps.a.prompt: `inptu` is neither"),
        (["a: {prompt: a}", "b: {prompt: '{{ a }}'}"], "Add it to this step's `needs`"),
        (
            [TYPED, "b: {needs: a, prompt: b, when: a.topik}"],
            "steps.b.when: .*Did you mean `topic`",
        ),
        (
            [
                TYPED[:-1] + ", on_failure: b}",
                "b: {prompt: b}",
                "c: {needs: a, prompt: '{{a.topic}}'}",
            ],
            "steps.c.prompt: `b` has no `schema`",
        ),
        (["a: {prompt: '{{ input.topic }}'}"], "is text"),
        (["a: {prompt: '{{ input '}"], "bad template"),
        (["a: {prompt: '{{ input | nofilter }}'}"], "nofilter"),
        (["a: {prompt: \"{% include 'x' %}\"}"], "cannot load other files"),
        (["a: {prompt: a, schema: {type: text}}"], "steps.a.schema: not a JSON Schema"),
        (["a: {prompt: a, schema: {properties: {1: {}}}}"], "Put keys .* in quotes"),
        (["a: {prompt: a, approval: yes}"], "steps.a.approval: .*Write true or false"),
        (['a: {flow: "\\0"}'], "steps.a.flow: "),
        (["a: {promt: a}"], "unknown key `promt`"),
        (["a: {role: a}"], "no `prompt`"),
        (["a: {prompt: a, backend: 'os:system'}"], "no backend"),
        (["a: {prompt: a, agent: nobody}"], "no agent `nobody`"),
        (["a: {prompt: a, on_failure: skpi}"], "Did you mean `skip`"),
        (["a: {prompt: a, on_failure: b}", "b: {prompt: b, on_failure: a}"], "form a cycle"),
        (
            ["a: {prompt: a, on_failure: b}", "b: {prompt: b}", "c: {prompt: c, needs: b}"],
            "is a fallback",
        ),
        (["a: {flow: f.yaml}"], "steps.a.flow: .*includes itself"),
        (["a: {flow: g.yaml, model: m}"], "steps.a.model: a step with `flow`"),
        (["a: {flow: ../g.yaml}"], "outside the workspace"),
        (["input: {prompt: a}"], "a step's name"),
        (["a: {run: ls, prompt: a}"], "steps.a.prompt: a step with `run`"),
        (["a: {run: 'ls {{ b }}'}"], "steps.a.run: `b` is neither"),
        (["a: {run: ls}", "b: {needs: a, prompt: '{{ a.passed }}'}"], "With `allow_failure"),
        (["a: {prompt: a, allow_failure: true}"], "steps.a.allow_failure: this is for"),
        (["a: {prompt: a, network: true}"], "steps.a.network: this is for"),
        (["a: {prompt: a, until: a}"], "steps.a.until: .*Add `max_rounds`"),
        (["a: {prompt: a, max_rounds: 2}"], "steps.a.max_rounds: this is for"),
        (["a: {prompt: a, until: a, max_rounds: 101}"], "steps.a.max_rounds: "),
        (["a: {prompt: a, until: a.ok, max_rounds: 2}"], "steps.a.until: `a` has no `schema`"),
        (["a: {prompt: a, when: a, until: a, max_rounds: 2}"], "steps.a.when: `a` may not have"),
        (["a: {prompt: '{{ round }}'}"], "`round` is neither"),
    ],
)
def test_a_bad_workflow_is_refused_with_its_place_and_cause(tmp_path, steps, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, *steps, root=tmp_path.resolve())


def test_unquoted_words_times_dates_and_codes_stay_text(tmp_path):
    texts = ["yes", "No", "on", "OFF", "12:30", "2024-01-01", "010", "089", "1_000", "0b1", "="]
    others = {"true": True, "null": None, "-7": -7, "0x1F": 31, "1e3": 1000.0, "-.5": -0.5}
    enum = ", ".join([*texts, *others])
    first = f"a: &a {{prompt: a, schema: {{enum: [{enum}], properties: {{on: {{}}}}}}}}"
    schema = load(tmp_path, first, "b: {<<: *a}").steps["b"].schema
    assert repr(schema) == repr({"enum": [*texts, *others.values()], "properties": {"on": {}}})


LOOPS = "{% for a in 'x' * 1000000 %}{% for b in 'x' * 1000000 %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ input.__class__ }}", "unsafe"),
        ("{{ input }}" * 5, "over 4,000,000 characters"),
        ("{{ 'x' | center(600000000) }}", "MiB of memory"),
        ("{% if input.replace('x', input) %}{% endif %}", "MiB of memory"),
        ("{{ 9 ** (9 * input | length * 99) }}", "took over 0.05 s"),
    ],
)
def test_a_template_cannot_leave_its_sandbox_or_its_limits(source, cause):
    with pytest.raises(BabiError, match=f"template failed: .*{cause}"):
        prompt_template(source).render({"input": "x" * 10**6}, 0.05)


def test_compiling_has_the_same_limits(monkeypatch):
    monkeypatch.setattr(templates, "MAX_SECONDS", 0.05)
    with pytest.raises(InputError, match="bad template: it took over"):
        prompt_template("{% autoescape 9**(9**9) %}{% endautoescape %}")


async def test_a_slow_template_ends_at_the_timeout_and_holds_up_nothing(tmp_path, native_agent):
    flow = load(tmp_path, f'a: {{prompt: "{LOOPS}", timeout: 0.2}}')
    running = asyncio.ensure_future(run_flow(native_agent.runner, flow, ""))
    ticks = 0
    while not (await asyncio.wait([running], timeout=0.01))[0]:
        ticks += 1
    assert "it took over 0.2 s" in running.result().message
    assert ticks > 5


def test_a_template_means_the_same_in_place_and_in_its_process():
    values = {"a": {"items": [1, "中"]}, "b": templates.SKIPPED}
    source = "{{ a.items }}{{ b.c }}{% if not b %}!{% endif %}"
    plain, other = prompt_template(source), prompt_template(source + "{{ '' | upper }}")
    assert plain.plain
    assert not other.plain
    assert plain.fields == other.fields == {("a", "items"), ("b", "c")}
    assert plain.render(values) == other.render(values) == '[1, "中"]!'


@given(st.text(alphabet="{}%#|. \n'ai1()*-", max_size=20))
def test_any_text_is_a_template_or_refused_and_as_a_value_stays_text(text):
    assert prompt_template("{{ input }}").render({"input": text}) == text
    try:
        template = prompt_template(text)
    except InputError:
        return
    assert all(name in text for name in template.variables)


def test_a_stored_steps_fingerprint_stays_the_same(tmp_path):
    assert load(tmp_path, "a: {prompt: a}").steps["a"].fingerprint == "66c218996e1d2080"


def test_the_graph_as_mermaid(tmp_path):
    (tmp_path / "g.yaml").write_text("steps: {x: {prompt: x}}")
    steps = ["end: {prompt: a, on_failure: b}", "b: {prompt: b}"]
    flow = load(tmp_path, *steps, """c: {needs: end, flow: g.yaml, when: 'end > "a"'}""")
    assert mermaid(flow).splitlines() == [
        "flowchart TD",
        '  n1["end"]',
        '  n2["b"]',
        '  subgraph n3 ["c<br>when end #62; #34;a#34;"]',
        '    n4["x"]',
        "  end",
        "  n1 -. on failure .-> n2",
        "  n1 --> n3",
    ]
