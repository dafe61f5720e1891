; error: instrument-function-
; error: not supported
define i32 @main() "instrument-function-entry-inlined"="__cyg_profile_func_enter" {
  ret i32 0
}
