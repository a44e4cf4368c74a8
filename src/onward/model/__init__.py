"""Pure rules and data: no I/O, and nothing imported from the rest of Onward."""
