"""ncnn's pair of files: a text that lists layers, and their weights in the same order."""
