"""`--int8` and `--fp16`: the search for the layers that bear less precision, judged by the answer."""
