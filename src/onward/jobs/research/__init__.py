"""`onward research`: a question goes in, and an answer with confirmed quotations comes out."""
