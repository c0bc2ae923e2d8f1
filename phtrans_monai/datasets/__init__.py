"""Layouts of public and private data sets, their splits, and a synthetic one."""
