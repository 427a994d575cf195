"""FHIR R4 in JSON: bulk NDJSON, bundles or single resources."""
