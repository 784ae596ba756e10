"""Reading text as people save it, and making it safe to store and show."""
