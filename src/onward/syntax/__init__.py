"""The structure of source files, from tree-sitter."""
