"""/openapi.json, made from the descriptions of the resources when it is first asked for."""
