//! Makes a program of what `llvm-stress` writes, which is full of undefined behaviour and prints nothing.

use super::probe::{Probe, Scalar, Type};

/// Its loads and stores are of any type, through any pointer.
const ROOM: &str = "[256 x i8], align 256";

pub fn with_defined_behaviour(module: &str, seed: u64) -> String {
    let mut p = Probe::new(seed);
    p.line("@fuel = internal global i32 20");
    // It names shuffle lanes that it does not care about, and operands likewise.
    let module =
        module.replace("i32 poison", "i32 0").replace("poison", "zeroinitializer").replace("undef", "zeroinitializer");
    for line in module.lines().skip_while(|line| !line.starts_with("define")) {
        match line.trim().split_once(" = ").filter(|(name, _)| name.starts_with('%')) {
            Some((name, instruction)) => instruction_with_result(&mut p, name, instruction),
            None => other_line(&mut p, line),
        }
    }
    p.line("define i32 @main() {");
    let places = [(); 3].map(|()| format!("ptr {}", p.value(format_args!("alloca {ROOM}"))));
    for place in &places {
        let contents = p.input(Type::int(2048));
        p.line(format_args!("  store i2048 {contents}, {place}"));
    }
    let numbers = [32, 64, 8].map(|bits| format!("i{bits} {}", p.input(Type::int(bits))));
    p.line(format_args!(
        "  call void @autogen_SD{seed}({}, {})\n  ret i32 0\n}}",
        places.join(", "),
        numbers.join(", ")
    ));
    p.finish()
}

/// Splits at the commas that are not inside a vector constant.
fn operands(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).collect()
}

/// Splits an operand into its type, unless that is a pointer, and its value.
fn typed(operand: &str) -> (Option<Type>, &str) {
    let end = if operand.starts_with('<') {
        operand.find('>').unwrap() + 1
    } else {
        operand.find(' ').unwrap_or(operand.len())
    };
    (Type::parse(&operand[..end]), operand[end..].trim())
}

fn instruction_with_result(p: &mut Probe, name: &str, instruction: &str) {
    let (operation, mut rest) = instruction.split_once(' ').unwrap();
    if operation.ends_with("cmp") {
        rest = rest.split_once(' ').unwrap().1;
    }
    let (rest, target) =
        rest.split_once(" to ").map_or((rest, None), |(rest, target)| (rest, Some(Type::parse(target))));
    let operands = operands(rest);
    let (first, value) = typed(operands[0]);
    let mut rewritten = instruction.to_string();
    let result = match (operation, first) {
        ("alloca", _) => {
            return p.line(format_args!("  {name} = alloca {ROOM}\n  store [256 x i8] zeroinitializer, ptr {name}"));
        }
        ("select", _) => typed(operands[1]).0,
        (_, None) => None,
        ("load", Some(ty)) if ty.width() == 1 => {
            // The bits above those of an `i1` in memory must be zero.
            let bytes = ty.with(Scalar::Int(8));
            rewritten =
                format!("trunc {bytes} {} to {ty}", p.value(format_args!("load {bytes}, {}, align 1", operands[1])));
            first
        }
        ("icmp" | "fcmp", Some(ty)) => Some(ty.with(Scalar::Int(1))),
        ("shufflevector", Some(ty)) => typed(operands[2]).0.map(|mask| mask.with(ty.scalar)),
        ("extractelement" | "insertelement", Some(ty)) => {
            let (index, others) = operands.split_last().unwrap();
            let index = p.value(format_args!("urem {index}, {}", ty.lanes.unwrap()));
            rewritten = format!("{operation} {}, i32 {index}", others.join(", "));
            Some(if operation == "insertelement" { ty } else { ty.element() })
        }
        ("fptosi" | "fptoui", Some(ty)) => {
            let to = target.flatten().unwrap();
            rewritten =
                format!("{operation} {ty} {} to {to}", p.convertible(ty, value, to.width(), operation == "fptosi"));
            Some(to)
        }
        ("bitcast", Some(ty)) if ty.is_float() => {
            rewritten = format!("bitcast {ty} {} to {}", without_nan(p, ty, value), target.flatten().unwrap());
            target.flatten()
        }
        (_, Some(ty)) if operands.len() == 2 && operation != "load" => {
            let operation = if ty.width() == 1 {
                operation.replace("sdiv", "udiv").replace("srem", "urem")
            } else {
                operation.into()
            };
            rewritten = format!("{operation} {ty} {value}, {}", p.safe_operand(&operation, ty, operands[1]));
            first
        }
        _ => target.unwrap_or(first),
    };
    p.line(format_args!("  {name} = {rewritten}"));
    if let Some(ty) = result {
        p.observe(ty, name, &format!("{name} = {rewritten}"));
    }
}

/// LLVM leaves the bits of a NaN open, so none may turn into an integer.
fn without_nan(p: &mut Probe, ty: Type, value: &str) -> String {
    let is_nan = p.value(format_args!("fcmp uno {ty} {value}, {value}"));
    p.value(format_args!("select {} {is_nan}, {ty} zeroinitializer, {ty} {value}", ty.with(Scalar::Int(1))))
}

fn other_line(p: &mut Probe, line: &str) {
    if let Some(rest) = line.strip_prefix("  br i1 ") {
        // Every conditional branch closes a loop, which may never end.
        let (condition, targets) = rest.split_once(',').unwrap();
        let fuel = p.value("atomicrmw sub ptr @fuel, i32 1 monotonic");
        let has_fuel = p.value(format_args!("icmp sgt i32 {fuel}, 0"));
        let again = p.value(format_args!("and i1 {condition}, {has_fuel}"));
        return p.line(format_args!("  br i1 {again},{targets}"));
    }
    let stored = line.strip_prefix("  store ").map(operands);
    match stored.as_deref().map(|operands| (typed(operands[0]), operands[1])) {
        Some(((Some(ty), value), place)) if ty.is_float() => {
            let value = without_nan(p, ty, value);
            p.line(format_args!("  store {ty} {value}, {place}, align 1"));
        }
        Some(((Some(ty), value), place)) if ty.width() == 1 => {
            let bytes = ty.with(Scalar::Int(8));
            let value = p.value(format_args!("zext {ty} {value} to {bytes}"));
            p.line(format_args!("  store {bytes} {value}, {place}, align 1"));
        }
        // An address differs from run to run.
        Some(((None, _), _)) => {}
        _ => p.line(line),
    }
}
