"""All of Onward's SQL: a file per concern, over a thin dialect for each database."""
