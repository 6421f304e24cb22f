"""Prints a line for each way in which a case differs from its schema."""

import json
import sys

from jsonschema import Draft7Validator


def main() -> None:
    given = json.load(sys.stdin)
    components = {"schemas": given["schemas"]}
    for case in given["cases"]:
        schema = {"allOf": [case["schema"]], "components": components}
        validator = Draft7Validator(schema, format_checker=Draft7Validator.FORMAT_CHECKER)
        for error in validator.iter_errors(case["value"]):
            path = ".".join(part for part in error.absolute_path if isinstance(part, str))
            print(f"{case['what']} at .{path}: {error.message[:300]}")


main()
