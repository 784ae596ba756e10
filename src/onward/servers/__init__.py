"""Servers that offer Onward to other programs."""
