"""All of Onward's SQL. Each folder is one layer, from `db` at the bottom to `tools` at the top."""
