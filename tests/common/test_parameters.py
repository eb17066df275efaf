import json

from babi_common.tools.parameters import without_references


def test_a_type_inside_itself_is_written_out_once():
    node = {"type": "object", "properties": {"next": {"$ref": "#/definitions/Node"}}}
    properties = {"a": {"$ref": "#/definitions/Node", "title": "A"}, "b": {"$ref": "#/gone"}}
    schema = without_references({"properties": properties, "definitions": {"Node": node}})
    written = {"type": "object", "properties": {"next": {"type": "object"}}, "title": "A"}
    assert schema == {"properties": {"a": written, "b": {}}}


def test_references_that_multiply_stay_small():
    levels = {f"{n}": {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 10} for n in range(12)}
    text = json.dumps(without_references({"$ref": "#/$defs/0", "$defs": levels}))
    assert "$ref" not in text
    assert len(text) < 20_000
