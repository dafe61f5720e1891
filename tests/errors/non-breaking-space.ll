; error: (U+00A0)
@answer = global i32 42
