//! Two modules that call each other's functions of random signatures.

use super::probe::{Probe, Type};

const FUNCTIONS: usize = 12;
const COMMON: [&str; 9] = ["i8", "i16", "i32", "i64", "i64", "float", "double", "double", "i1"];
const RARE: [&str; 12] = [
    "i24",
    "i128",
    "half",
    "x86_fp80",
    "fp128",
    "<4 x float>",
    "<2 x float>",
    "<2 x i64>",
    "<8 x i8>",
    "<8 x i32>",
    "<4 x double>",
    "<16 x float>",
];

enum Param {
    Value(Type, &'static str),
    /// The size and alignment of a `byval` array.
    Copy(u32, u32),
}

impl Param {
    fn spelling(&self) -> String {
        match self {
            Self::Value(ty, extension) => format!("{ty} {extension}"),
            Self::Copy(size, align) => format!("ptr byval([{size} x i8]) align {align}"),
        }
    }
}

/// The callers, with `main`, and the callees.
pub fn programs(seed: u64) -> (String, String) {
    let (mut callers, mut callees) = (Probe::new(seed), Probe::new(!seed));
    for number in 0..FUNCTIONS {
        function(&mut callers, &mut callees, number);
    }
    callers.line("define i32 @main() {");
    (0..FUNCTIONS).for_each(|number| callers.line(format_args!("  call void @caller{number}()")));
    callers.line("  ret i32 0\n}");
    (callers.finish(), callees.finish())
}

fn function(caller: &mut Probe, callee: &mut Probe, number: usize) {
    let conv = caller.pick(&[
        "ccc",
        "ccc",
        "ccc",
        "ccc",
        "ccc",
        "preserve_mostcc",
        "preserve_nonecc",
        "win64cc",
        "x86_regcallcc",
    ]);
    let has_rare = matches!(conv, "ccc" | "preserve_mostcc");
    let features =
        if is_x86_feature_detected!("avx") && caller.rng.u8(..4) == 0 { r#""target-features"="+avx""# } else { "" };
    let mut any_type = |p: &mut Probe| {
        Type::parse(if has_rare && p.rng.u8(..4) == 0 { p.pick(&RARE) } else { p.pick(&COMMON) }).unwrap()
    };
    let params: Vec<_> = (0..caller.rng.u8(..20)).map(|_| param(caller, has_rare, &mut any_type)).collect();
    let count = if conv == "ccc" { caller.pick(&[1, 1, 2, 2, 3, 5]) } else { 1 };
    let results: Vec<_> = (0..count).map(|_| any_type(caller)).collect();
    let result = format!("{{ {} }}", results.iter().map(Type::to_string).collect::<Vec<_>>().join(", "));
    let list: Vec<_> = params.iter().enumerate().map(|(at, param)| format!("{} %p{at}", param.spelling())).collect();
    let head = format!("{conv} {result} @callee{number}({})", list.join(", "));

    callee.line(format_args!("define {head} {features} {{"));
    for (at, param) in params.iter().enumerate() {
        let (ty, value) = match *param {
            Param::Value(ty, _) => (ty, format!("%p{at}")),
            Param::Copy(size, _) => {
                (Type::int(8 * size), callee.value(format_args!("load i{}, ptr %p{at}, align 1", 8 * size)))
            }
        };
        callee.observe(ty, &value, &format!("%p{at} of {features} {head}").replace('"', ""));
    }
    let returned = results.iter().enumerate().fold("poison".to_string(), |so_far, (at, &ty)| {
        let member = callee.input(ty);
        callee.value(format_args!("insertvalue {result} {so_far}, {ty} {member}, {at}"))
    });
    callee.line(format_args!("  ret {result} {returned}\n}}"));

    caller.line(format_args!("declare {head}\ndefine internal void @caller{number}() {features} {{"));
    let args: Vec<_> = params.iter().map(|param| format!("{} {}", param.spelling(), argument(caller, param))).collect();
    let returned = caller.value(format_args!("call {conv} {result} @callee{number}({})", args.join(", ")));
    for (at, &ty) in results.iter().enumerate() {
        let member = caller.value(format_args!("extractvalue {result} {returned}, {at}"));
        caller.observe(ty, &member, &format!("result {at} of {features} {head}").replace('"', ""));
    }
    caller.line("  ret void\n}");
}

fn param(p: &mut Probe, may_copy: bool, any_type: &mut impl FnMut(&mut Probe) -> Type) -> Param {
    if may_copy && p.rng.u8(..10) == 0 {
        return Param::Copy(p.pick(&[3, 24, 40, 77, 131, 200]), p.pick(&[8, 8, 16, 32]));
    }
    let ty = any_type(p);
    Param::Value(ty, if ty.is_float() || ty.bits() >= 32 { "" } else { p.pick(&["", "zeroext", "signext"]) })
}

fn argument(p: &mut Probe, param: &Param) -> String {
    match *param {
        Param::Value(ty, _) => p.input(ty),
        Param::Copy(size, align) => {
            let (place, bytes) =
                (p.value(format_args!("alloca [{size} x i8], align {align}")), p.input(Type::int(8 * size)));
            p.line(format_args!("  store i{} {bytes}, ptr {place}, align 1", 8 * size));
            place
        }
    }
}
