"""Python and conda environments, which a host builds once from a recipe."""
