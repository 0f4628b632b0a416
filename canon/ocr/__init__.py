"""Reading a page: a detector, a recogniser and perhaps a classifier, with the steps between them, as one graph."""
