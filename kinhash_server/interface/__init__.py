"""The HTTP interface to a running node or coordinator, derived from the typed methods of its service.

`actors`, `wire` and `client` load no heavy library, so that a command starts quickly.
"""
