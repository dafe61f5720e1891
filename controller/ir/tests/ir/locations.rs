//! Debug locations, from both readers.

use farjit_ir::{GlobalKind, Module};

use crate::agreement::{OLDER_CLANGS, assemble, compile, convert, input, newest_clang};
use crate::support::read;

/// For each function, its start and then each instruction's chain of inlined calls.
fn all_locations(module: &Module) -> Vec<String> {
    let is_function = |id: &_| module[*id].defined && matches!(module[*id].kind, GlobalKind::Function { .. });
    let mut functions: Vec<_> = module.global_ids().filter(is_function).collect();
    functions.sort_by_key(|&id| module.name(id));
    let mut lines = Vec::new();
    for id in functions {
        let locations = module.locations(id);
        let insts = module.body(id).map(|(body, _)| body.insts).unwrap_or_default();
        for innermost in [locations.start()].into_iter().chain(insts.iter().map(|inst| locations.at(inst.offset))) {
            let chain = std::iter::successors(innermost, |location| locations.caller(location));
            let chain = chain.map(|at| format!("{}={} {}:{}:{}", at.name, at.symbol, at.file, at.line, at.column));
            lines.push(chain.collect::<Vec<_>>().join(" in "));
        }
    }
    lines
}

const INLINED: &str = r#"
define i32 @outer(i32 %x) !dbg !3 {
  %a = add i32 %x, 1
  %b = mul i32 %a, 3, !dbg !8
  %c = mul i32 %b, 3, !dbg !8
  ret i32 %c, !dbg !DILocation(line: 12, scope: !3)
}

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C11, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "a, (b).c", directory: "/src")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "outer", file: !1, line: 10, type: !4, spFlags: DISPFlagDefinition, unit: !0)
!4 = !DISubroutineType(types: !{})
!5 = distinct !DISubprogram(name: "inner", linkageName: "_Z5inner", flags: DIFlagPrototyped | DIFlagArtificial,
                            file: !1, line: 1, type: !4, spFlags: DISPFlagDefinition, unit: !0)
!6 = !DILexicalBlockFile(scope: !5, file: !DIFile(filename: "/usr/b.h", directory: "/src"), discriminator: 0)
!7 = distinct !DILocation(line: 11, column: 9, scope: !3)
!8 = !DILocation(line: 2, column: 5, scope: !6, inlinedAt: !7)
"#;

#[test]
fn inlined_calls_and_files_are_followed() {
    let inlined = "inner=_Z5inner /usr/b.h:2:5 in outer=outer /src/a, (b).c:11:9";
    let expected = ["outer=outer /src/a, (b).c:10:0", "", inlined, inlined, "outer=outer /src/a, (b).c:12:0"];
    assert_eq!(all_locations(&read(INLINED).unwrap()), expected);
    assert_eq!(all_locations(&read(assemble(&newest_clang(), INLINED)).unwrap()), expected);
}

#[test]
fn a_circle_gives_no_location() {
    for (good, bad) in [("column: 9, scope: !3", "scope: !3, inlinedAt: !8"), ("scope: !5, file", "scope: !6, file")] {
        assert_eq!(all_locations(&read(INLINED.replace(good, bad)).unwrap())[2], "");
    }
}

#[test]
fn text_with_no_debug_info_is_its_own_source() {
    let module = read("\ndefine void @f() {\n  fence seq_cst\n\n  ret void\n}").unwrap();
    assert_eq!(all_locations(&module), ["f=f test.ll:2:0", "f=f test.ll:3:0", "f=f test.ll:5:0"]);
}

#[test]
fn the_readers_agree_on_every_clang() {
    for clang in OLDER_CLANGS.into_iter().chain([&*newest_clang()]) {
        for level in ["-O0", "-O2"] {
            let bitcode = compile(clang, &[level, "-g"], &input("bitcode/features.cpp"));
            let mut from_text = all_locations(&read(convert(clang, "-emit-llvm", &bitcode)).unwrap());
            // The compiler's own functions have no debug info.
            from_text.iter_mut().filter(|line| line.contains("test.ll:")).for_each(String::clear);
            assert!(from_text.iter().filter(|line| line.contains("features.cpp:")).count() > from_text.len() / 2);
            assert_eq!(all_locations(&read(bitcode).unwrap()), from_text, "{clang} {level}");
        }
    }
}
