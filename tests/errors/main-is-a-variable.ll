; error: no function `main`
@main = global i32 0
