"""The JSON schema of a suite file, for editors: `python -m babi_bench.suites.schema`."""

import json

import msgspec

from babi_bench.suites.spec import SuiteSpec


def schema_text() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | msgspec.json.schema(SuiteSpec), indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
