"""The dashboard and the one-file report. Pages are drawn on the server, from the journal alone."""
