import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from babi_common.agent.arguments import corrected
from babi_common.features.mcp.schemas import portable

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


@pytest.mark.parametrize(
    ("odd", "repaired"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": "list", "nullable": True}, {"type": ["array", "null"], "items": {}}),
        ({"items": [TEXT, NUMBER]}, {"type": "array", "items": {"anyOf": [TEXT, NUMBER]}}),
        ({"anyOf": [{"type": "array"}]}, {"anyOf": [{"type": "array", "items": {}}]}),
        ("String", TEXT),
        (True, {}),
        ({"type": "any", "description": None, "enum": []}, {}),
        (TEXT | {"pattern": r"\p{L}", "properties": {}, "minLength": "1"}, TEXT),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"$ref": "#/$defs/a~1b%20c"}, TEXT),
        ({"$ref": "other.json"}, {}),
        (
            {"properties": {"type": TEXT | {"required": True}}, "required": ["gone"]},
            {"type": "object", "properties": {"type": TEXT}, "required": ["type"]},
        ),
    ],
)
def test_an_odd_property_is_repaired(odd, repaired):
    schema = portable({"properties": {"a": odd}, "$defs": {"a/b c": TEXT}})
    assert schema == {"type": "object", "properties": {"a": repaired}}


def test_a_choice_at_the_top_becomes_one_object():
    one = {"properties": {"id": TEXT, "a": TEXT}, "required": ["id", "a"]}
    other = {"properties": {"id": NUMBER}, "required": ["id"]}
    properties = {"id": {"anyOf": [TEXT, NUMBER]}, "a": TEXT}
    merged = {"type": "object", "properties": properties, "required": ["id"]}
    assert portable({"oneOf": [one, other]}) == merged


KEYS = "type properties items required anyOf allOf enum minimum pattern $ref additionalProperties a"
LEAVES = [None, True, 1, "array", "object", "(", "a", "#", "#/properties", "#/a/0"]
anything = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)


@given(anything, anything)
def test_any_schema_becomes_a_valid_one(odd, value):
    for schema in (portable(odd), portable({"properties": {"a": odd}})):
        checker = Draft202012Validator.FORMAT_CHECKER
        Draft202012Validator.check_schema(schema, format_checker=checker)
        assert schema.keys() <= {"type", "properties", "required", "additionalProperties"}
        assert isinstance(corrected({"a": value}, schema), dict)
