"""A rulebook for a coding client's built-in tools, through the client's hooks.

The client starts `relay` for each event, which passes it to `daemon`. There `protocols` reads it, `calls` and `shell`
turn the tool call into what a rulebook may see, and `session` puts that through an `Episode`.
"""
