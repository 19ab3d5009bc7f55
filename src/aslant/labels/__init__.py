"""Objects on images, and the files that hold them: one module a format."""
