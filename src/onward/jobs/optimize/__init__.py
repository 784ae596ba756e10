"""`onward optimize`: a project and a metric go in, and a patch with a real gain comes out."""
