"""Checks a JSON array of schemas against the draft 2020-12 meta-schema, and prints how many there are."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

schemas = json.loads(Path(sys.argv[1]).read_text())
for schema in schemas:
    Draft202012Validator.check_schema(schema)
print(len(schemas))
