"""Searches the web and fetches its pages."""
