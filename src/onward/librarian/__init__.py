"""The librarian: code search that answers in pointers, and notices every change."""
