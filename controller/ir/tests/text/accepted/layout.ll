; Free layout, with brackets, quotes and semicolons wherever they could mislead the scan: { " /*
; expect: c"};{\22/*\5C\5Cq"
; expect: br %b1
/* a comment } " ; over
   two lines */ @text = constant [9 x i8] c"};{\22/*\\\q" @list = global [2 x i32] [ ; ] "
  i32 1, /* ] */ i32 2 ] @"odd \22name\22 {" = global ptr @text, align 8 declare
  i32
  @puts ( ptr ) define i32 @first(i32){add i32 %0,1 ret i32 %2}define i32 @second(i32 %"a }b")
; { a brace before the body
{ ; } one in a comment, and a quote " and an opener /*
	br label %"x; }" /* } ; */ "x; }": %pair = insertvalue {i32,{i8}} undef, i32 %"a }b", 0 /* ; */ %-1.$ = extractvalue {i32,{i8}} %pair,0
  call i32 @puts(ptr/**/@"odd \22name\22 {") ; @llvm.not.declared
  br label %-2 -2: br label %a1 a1:
  ret i32 %-1.$ /* ; */ } !0 = !{!"}", !1} ; }
!1 = !DIFile(filename: ")", /* ) */ directory: ";(") !named\20list = !{!0} @last = global <2x i8> <i8 1,i8 2>
