; error: not-ir.ll:2:1:
This is prose.
