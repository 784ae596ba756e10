"""`onward proxy`: working memory for an agent in any language. Start at `call.py`."""
