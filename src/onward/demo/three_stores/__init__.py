"""A SQL table, a search index and a folder of files, which change together or not at all."""
