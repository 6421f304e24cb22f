"""Reads user data with cloud-init's own code. One process serves a whole batch, as starting one takes a second."""

import json
import logging
import sys
from typing import Any

import yaml
from cloudinit import templater
from cloudinit.config import schema
from cloudinit.handlers.jinja_template import render_jinja_payload


def read(document: str, request: dict[str, Any]) -> dict[str, Any]:
    """Takes one document as far as it goes: through Jinja, then YAML, then the schema."""
    result: dict[str, Any] = {"compiles": True}
    try:
        result["text"] = render_jinja_payload(document, "user-data", request["instanceData"])
        if result["text"] is None:
            raise ValueError("cloud-init ignores the template")
        if request["depth"] != "Jinja":
            result["config"] = yaml.safe_load(result["text"])
        if request["depth"] == "Schema":
            schema.validate_cloudconfig_schema(result["config"], request["schema"], strict=True)
    except schema.SchemaValidationError as error:
        result["error"] = str(error) if error.has_errors() else None
    except Exception as error:  # noqa: BLE001 - any failure is a result for the test to judge
        result["compiles"] = not isinstance(error, (templater.JinjaSyntaxParsingException, SyntaxError))
        result["error"] = repr(error)
    return result


def main() -> None:
    logging.disable()
    request = json.load(sys.stdin)
    request["schema"] = schema.get_schema()
    json.dump([read(document, request) for document in request["documents"]], sys.stdout, default=repr)


if __name__ == "__main__":
    main()
