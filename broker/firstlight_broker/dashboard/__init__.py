"""A local page with the live target list."""
