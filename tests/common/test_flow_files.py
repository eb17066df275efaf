"""What is refused before a workflow runs, its templates, and its picture."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.errors import BabiError, InputError
from babi_common.flows.graph import mermaid
from babi_common.flows.loading import load_flow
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
        (["a: {prompt: a, schema: {enum: [2024-01-01]}}"], "Put dates, .* in quotes"),
        (["a: {prompt: a, schema: {properties: {on: {}}}}"], "Put dates, .* in quotes"),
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
    ],
)
def test_a_bad_workflow_is_refused_with_its_place_and_cause(tmp_path, steps, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, *steps, root=tmp_path.resolve())


@pytest.mark.parametrize(
    "source", ["{{ input.__class__ }}", "{{ input * 10**9 }}", "{{ 9**(9**9) }}"]
)
def test_a_template_cannot_leave_its_sandbox(source):
    with pytest.raises(BabiError, match="template failed"):
        prompt_template(source).render({"input": "x"})


@given(st.text(alphabet="{}%#|. \n'ai1()*-", max_size=20))
def test_any_text_is_a_template_or_refused_and_as_a_value_stays_text(text):
    assert prompt_template("{{ input }}").render({"input": text}) == text
    try:
        template = prompt_template(text)
    except InputError:
        return
    assert all(name in text for name in template.variables)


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
