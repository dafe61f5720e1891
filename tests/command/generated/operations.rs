//! Programs that try one operation at a time, on types of every shape.

use super::probe::{FLOATS, Probe, Scalar, Type};

const CASES: usize = 60;
const WIDTHS: [u32; 20] = [1, 8, 8, 16, 16, 32, 32, 32, 64, 64, 64, 128, 128, 3, 17, 24, 48, 65, 96, 333];
const LANES: [u32; 10] = [1, 2, 2, 3, 4, 4, 5, 8, 16, 32];

pub fn program(seed: u64) -> String {
    let mut probe = Probe::new(seed);
    for case in 0..CASES {
        probe.line(format_args!("define internal void @case{case}() {{"));
        let kind = probe.pick(&[
            integer as fn(&mut Probe) -> Case,
            integer,
            integer_intrinsic,
            integer_intrinsic,
            float,
            float,
            cast,
            cast,
            lanes,
            switch,
        ]);
        let (ty, instruction) = kind(&mut probe);
        let result = probe.value(&instruction);
        probe.observe(ty, &result, &format!("case{case}: {instruction}"));
        probe.line("  ret void\n}");
    }
    probe.line("define i32 @main() {");
    (0..CASES).for_each(|case| probe.line(format_args!("  call void @case{case}()")));
    probe.line("  ret i32 0\n}");
    probe.finish()
}

/// The type of a result, and the instruction that gives it.
type Case = (Type, String);

fn shaped(p: &mut Probe, scalar: Scalar) -> Type {
    let lanes = p.pick(&LANES);
    let ty = Type { scalar, lanes: p.rng.bool().then_some(lanes) };
    if ty.bits() > 1024 { ty.element() } else { ty }
}

fn int_scalar(p: &mut Probe) -> Scalar {
    Scalar::Int(p.pick(&WIDTHS))
}

/// Native `bfloat` needs routines that not every libgcc has.
fn float_scalar(p: &mut Probe) -> Scalar {
    if p.rng.bool() { p.pick(&FLOATS[..2]) } else { p.pick(&FLOATS[..5]) }
}

fn int_type(p: &mut Probe) -> Type {
    let scalar = int_scalar(p);
    shaped(p, scalar)
}

fn float_type(p: &mut Probe) -> Type {
    let scalar = float_scalar(p);
    shaped(p, scalar)
}

fn flags(ty: Type) -> Type {
    ty.with(Scalar::Int(1))
}

fn integer(p: &mut Probe) -> Case {
    let ty = int_type(p);
    let (x, y) = (p.input(ty), p.input(ty));
    if p.rng.u8(..4) == 0 {
        let predicate = p.pick(&["eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle"]);
        return (flags(ty), format!("icmp {predicate} {ty} {x}, {y}"));
    }
    let operations = ["add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "udiv", "urem", "sdiv", "srem"];
    let operation = p.pick(&operations[..if ty.width() == 1 { 11 } else { 13 }]);
    (ty, format!("{operation} {ty} {x}, {}", p.safe_operand(operation, ty, &y)))
}

fn integer_intrinsic(p: &mut Probe) -> Case {
    let ty = int_type(p);
    let (x, y, z, suffix) = (p.input(ty), p.input(ty), p.input(ty), ty.suffix());
    let (name, args) = match p.rng.u8(..8) {
        0 => (p.pick(&["abs", "ctlz", "cttz"]), vec![(ty, x), (Type::int(1), "false".into())]),
        1 => (
            p.pick(&["ctpop", "bitreverse", if ty.width().is_multiple_of(16) { "bswap" } else { "ctpop" }]),
            vec![(ty, x)],
        ),
        2 => (p.pick(&["fshl", "fshr"]), vec![(ty, x.clone()), (ty, if p.rng.bool() { x } else { y }), (ty, z)]),
        3 => {
            let (name, pair) =
                (p.pick(&["sadd", "uadd", "ssub", "usub", "smul", "umul"]), format!("{{ {ty}, {} }}", flags(ty)));
            let call = p.intrinsic(&format!("{name}.with.overflow.{suffix}"), &pair, &[(ty, &x), (ty, &y)]);
            let field = p.rng.usize(..2);
            return ([ty, flags(ty)][field], format!("extractvalue {pair} {}, {field} ; {name}", p.value(call)));
        }
        4 if ty.lanes.is_some() => {
            let name = p.pick(&["add", "mul", "and", "or", "xor", "smax", "smin", "umax", "umin"]);
            return (ty.element(), p.intrinsic(&format!("vector.reduce.{name}.{suffix}"), ty.element(), &[(ty, &x)]));
        }
        5 => {
            let (name, result) = (p.pick(&["scmp", "ucmp"]), ty.with(Scalar::Int(p.pick(&[8, 32]))));
            return (
                result,
                p.intrinsic(&format!("{name}.{}.{suffix}", result.suffix()), result, &[(ty, &x), (ty, &y)]),
            );
        }
        _ => {
            let name = p.pick(&[
                "smax", "smin", "umax", "umin", "sadd.sat", "uadd.sat", "ssub.sat", "usub.sat", "sshl.sat", "ushl.sat",
            ]);
            (name, vec![(ty, x), (ty, p.safe_operand(name, ty, &y))])
        }
    };
    let args: Vec<_> = args.iter().map(|(ty, value)| (*ty, value.as_str())).collect();
    (ty, p.intrinsic(&format!("{name}.{suffix}"), ty, &args))
}

fn float(p: &mut Probe) -> Case {
    let ty = float_type(p);
    let (x, y, z, suffix) = (p.input(ty), p.input(ty), p.input(ty), ty.suffix());
    let (name, count) = match p.rng.u8(..8) {
        0 | 1 => return (ty, format!("{} {ty} {x}, {y}", p.pick(&["fadd", "fsub", "fmul", "fdiv", "frem"]))),
        2 => {
            let predicate = p.pick(&[
                "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "uno", "ueq", "ugt", "uge", "ult", "ule", "une",
            ]);
            return (flags(ty), format!("fcmp {predicate} {ty} {x}, {}", if p.rng.u8(..4) == 0 { &x } else { &y }));
        }
        3 => {
            // A conversion has made every NaN quiet.
            let classes = p.rng.u32(..1024).to_string();
            return (
                flags(ty),
                p.intrinsic(&format!("is.fpclass.{suffix}"), flags(ty), &[(ty, &x), (Type::int(32), &classes)]),
            );
        }
        4 if p.rng.bool() => return (ty, format!("fneg {ty} {x}")),
        4 => (p.pick(&["fmuladd", if ty.width() == 16 { "fmuladd" } else { "fma" }]), 3),
        // LLVM's own back end fails on these for `long double`.
        5 if ty.width() == 80 => ("pow", 2),
        5 => (p.pick(&["minimum", "maximum", "minimumnum", "maximumnum", "pow"]), 2),
        _ => (
            p.pick(&[
                "sqrt",
                "fabs",
                "floor",
                "ceil",
                "trunc",
                "round",
                "roundeven",
                "rint",
                "nearbyint",
                "sin",
                "exp2",
            ]),
            1,
        ),
    };
    (ty, p.intrinsic(&format!("{name}.{suffix}"), ty, &[(ty, x.as_str()), (ty, &y), (ty, &z)][..count]))
}

fn cast(p: &mut Probe) -> Case {
    let from = if p.rng.bool() { int_type(p) } else { float_type(p) };
    let mut to = from.with(if p.rng.bool() { int_scalar(p) } else { float_scalar(p) });
    let (mut x, signed) = (p.input(from), p.rng.bool());
    let operation = match (from.is_float(), to.is_float(), from.width().cmp(&to.width())) {
        (false, _, _) if p.rng.u8(..6) == 0 => {
            let lanes = p.pick(&LANES);
            if from.bits().is_multiple_of(lanes) {
                to = Type { scalar: Scalar::Int(from.bits() / lanes), lanes: Some(lanes) };
            } else {
                to = Type::int(from.bits());
            }
            "bitcast"
        }
        (false, true, _) => ["uitofp", "sitofp"][usize::from(signed)],
        (true, false, _) if p.rng.bool() => {
            let name = format!("fpto{}i.sat.{}.{}", if signed { 's' } else { 'u' }, to.suffix(), from.suffix());
            return (to, p.intrinsic(&name, to, &[(from, &x)]));
        }
        (true, false, _) => {
            x = p.convertible(from, &x, to.width(), signed);
            ["fptoui", "fptosi"][usize::from(signed)]
        }
        (_, _, std::cmp::Ordering::Equal) => "bitcast",
        (true, _, order) => {
            if order.is_lt() {
                "fpext"
            } else {
                "fptrunc"
            }
        }
        (false, _, order) => {
            if order.is_lt() {
                ["zext", "sext"][usize::from(signed)]
            } else {
                "trunc"
            }
        }
    };
    (to, format!("{operation} {from} {x} to {to}"))
}

fn lanes(p: &mut Probe) -> Case {
    let scalar = if p.rng.u8(..3) == 0 { float_scalar(p) } else { Scalar::Int(p.pick(&WIDTHS[..17])) };
    let (count, i32) = (p.pick(&LANES), Type::int(32));
    let ty = Type { scalar, lanes: Some(count) };
    let (x, y, index) = (p.input(ty), p.input(ty), p.rng.u32(..count).to_string());
    let index = if p.rng.bool() { p.opaque(i32, &index) } else { index };
    match p.rng.u8(..5) {
        0 => (ty.element(), format!("extractelement {ty} {x}, i32 {index}")),
        1 => (ty, format!("insertelement {ty} {x}, {} {}, i32 {index}", ty.element(), p.input(ty.element()))),
        2 => {
            let condition = if p.rng.u8(..4) == 0 { Type::int(1) } else { flags(ty) };
            (ty, format!("select {condition} {}, {ty} {x}, {ty} {y}", p.input(condition)))
        }
        _ => {
            let mask = Type { lanes: Some(p.pick(&LANES)), ..i32 };
            let picks = mask.constant(|| p.rng.u32(..2 * count).to_string());
            (mask.with(scalar), format!("shufflevector {ty} {x}, {ty} {y}, {mask} {picks}"))
        }
    }
}

/// Hashes where a switch sends each number near its cases.
fn switch(p: &mut Probe) -> Case {
    let ty = Type::int(p.pick(&[8, 16, 17, 32, 32, 64, 64, 128]));
    let (mut key, first, targets) = (0, p.pick(&[0, 1, -3, -60, 100]), p.pick(&[1, 2, 9]));
    let mut cases = String::new();
    for _ in 0..p.rng.u8(..24) {
        key += p.pick(&[1, 1, 1, 2, 3, 10]);
        cases += &format!(" {ty} {}, label %t{}", first + key, p.rng.u32(..targets));
    }
    p.line("  br label %start\nstart:\n  br label %loop\nloop:");
    p.line(format_args!("  %key = phi {ty} [ {}, %start ], [ %next, %join ]", first - 4));
    p.line("  %hash = phi i64 [ 0, %start ], [ %mixed, %join ]");
    p.line(format_args!("  switch {ty} %key, label %join [{cases} ]"));
    (0..targets).for_each(|target| p.line(format_args!("t{target}:\n  br label %join")));
    let arms: String = (0..targets).map(|target| format!(", [ {}, %t{target} ]", target + 1)).collect();
    p.line(format_args!(
        "join:\n  %went = phi i64 [ 0, %loop ]{arms}\n  %scaled = mul i64 %hash, 31\n  %mixed = add i64 %scaled, %went"
    ));
    p.line(format_args!("  %next = add {ty} %key, 1\n  %ended = icmp eq {ty} %key, {}", first + key + 4));
    p.line("  br i1 %ended, label %done, label %loop\ndone:");
    (Type::int(64), format!("add i64 %mixed, 0 ; switch {ty}"))
}
