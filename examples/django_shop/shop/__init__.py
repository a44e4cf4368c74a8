"""A small Django shop that invoices each order with an Onward job."""
