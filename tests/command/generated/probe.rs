//! Writes IR that prints the bits of its values.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Int(u32),
    Float(&'static str, u32),
}

pub const FLOATS: [Scalar; 6] = [
    Scalar::Float("float", 32),
    Scalar::Float("double", 64),
    Scalar::Float("half", 16),
    Scalar::Float("x86_fp80", 80),
    Scalar::Float("fp128", 128),
    Scalar::Float("bfloat", 16),
];

/// A number, or with `lanes` a vector.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub scalar: Scalar,
    pub lanes: Option<u32>,
}

impl Type {
    pub fn parse(text: &str) -> Option<Self> {
        let vector = text.strip_prefix('<').and_then(|text| text.strip_suffix('>')?.split_once(" x "));
        let name = vector.map_or(text, |(_, name)| name);
        let float = FLOATS.into_iter().find(|float| matches!(float, Scalar::Float(own, _) if *own == name));
        let scalar = float.or_else(|| name.strip_prefix('i')?.parse().ok().map(Scalar::Int))?;
        Some(Self { scalar, lanes: vector.map(|(lanes, _)| lanes.parse().unwrap()) })
    }

    pub fn int(bits: u32) -> Self {
        Self { scalar: Scalar::Int(bits), lanes: None }
    }

    pub fn with(self, scalar: Scalar) -> Self {
        Self { scalar, ..self }
    }

    pub fn element(self) -> Self {
        Self { lanes: None, ..self }
    }

    pub fn width(self) -> u32 {
        let (Scalar::Int(bits) | Scalar::Float(_, bits)) = self.scalar;
        bits
    }

    pub fn bits(self) -> u32 {
        self.width() * self.lanes.unwrap_or(1)
    }

    pub fn is_float(self) -> bool {
        matches!(self.scalar, Scalar::Float(..))
    }

    /// How an intrinsic's name spells it.
    pub fn suffix(self) -> String {
        let lanes = self.lanes.map(|lanes| format!("v{lanes}")).unwrap_or_default();
        match self.scalar {
            Scalar::Float("bfloat", _) => format!("{lanes}bf16"),
            Scalar::Float(_, bits) => format!("{lanes}f{bits}"),
            Scalar::Int(bits) => format!("{lanes}i{bits}"),
        }
    }

    /// The constant whose lanes are spelled by `lane`.
    pub fn constant(self, mut lane: impl FnMut() -> String) -> String {
        let Some(lanes) = self.lanes else { return lane() };
        format!("<{}>", (0..lanes).map(|_| format!("{} {}", self.element(), lane())).collect::<Vec<_>>().join(", "))
    }

    pub fn splat(self, value: impl fmt::Display) -> String {
        self.constant(|| value.to_string())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lanes, self.scalar) {
            (Some(lanes), _) => write!(f, "<{lanes} x {}>", self.element()),
            (None, Scalar::Int(bits)) => write!(f, "i{bits}"),
            (None, Scalar::Float(name, _)) => f.write_str(name),
        }
    }
}

const REPORT: &str = r#"
@byte = private constant [5 x i8] c"%02x\00"
@cell = internal global [8192 x i8] zeroinitializer, align 256
declare i32 @printf(ptr, ...)
declare i32 @puts(ptr)
define internal void @report(ptr %label, i32 %size) noinline {
entry:
  br label %next
next:
  %left = phi i32 [ %size, %entry ], [ %at, %next ]
  %at = sub i32 %left, 1
  %place = getelementptr i8, ptr @cell, i32 %at
  %bits = load i8, ptr %place
  %wide = zext i8 %bits to i32
  call i32 (ptr, ...) @printf(ptr @byte, i32 %wide)
  %more = icmp ne i32 %at, 0
  br i1 %more, label %next, label %done
done:
  call i32 @puts(ptr %label)
  ret void
}
"#;

pub struct Probe {
    pub rng: Rng,
    code: String,
    globals: BTreeSet<String>,
    names: u32,
}

impl Probe {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), code: REPORT.into(), globals: BTreeSet::new(), names: 0 }
    }

    pub fn finish(self) -> String {
        self.globals.into_iter().fold(self.code, |code, global| code + &global + "\n")
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    pub fn line(&mut self, line: impl fmt::Display) {
        writeln!(self.code, "{line}").unwrap();
    }

    pub fn value(&mut self, instruction: impl fmt::Display) -> String {
        self.names += 1;
        let name = format!("%v{}", self.names);
        self.line(format_args!("  {name} = {instruction}"));
        name
    }

    /// The text of a call of an intrinsic, which this declares.
    pub fn intrinsic(&mut self, name: &str, result: impl fmt::Display, args: &[(Type, &str)]) -> String {
        let types: Vec<_> = args.iter().map(|(ty, _)| ty.to_string()).collect();
        let args: Vec<_> = args.iter().map(|(ty, value)| format!("{ty} {value}")).collect();
        self.globals.insert(format!("declare {result} @llvm.{name}({})", types.join(", ")));
        format!("call {result} @llvm.{name}({})", args.join(", "))
    }

    /// Prints `value` and then `label`. Every NaN prints alike, since LLVM leaves their bits open.
    pub fn observe(&mut self, ty: Type, value: &str, label: &str) {
        let (whole, mut value) = (Type::int(ty.bits()), value.to_string());
        if ty.is_float() {
            let lanes = ty.with(Scalar::Int(ty.width()));
            let is_nan = self.value(format_args!("fcmp uno {ty} {value}, {value}"));
            let bits = self.value(format_args!("bitcast {ty} {value} to {lanes}"));
            let flags = ty.with(Scalar::Int(1));
            value = self.value(format_args!("select {flags} {is_nan}, {lanes} {}, {lanes} {bits}", lanes.splat(-1)));
            value = self.value(format_args!("bitcast {lanes} {value} to {whole}"));
        } else {
            value = self.value(format_args!("bitcast {ty} {value} to {whole}"));
        }
        let padded = Type::int((ty.bits() + 1).next_multiple_of(8));
        let value = self.value(format_args!("zext {whole} {value} to {padded}"));
        let (name, label) = (self.names, format!(" {}", label.chars().take(200).collect::<String>()));
        self.globals.insert(format!("@label{name} = private constant [{} x i8] c\"{label}\\00\"", label.len() + 1));
        self.line(format_args!("  store {padded} {value}, ptr @cell"));
        self.line(format_args!("  call void @report(ptr @label{name}, i32 {})", ty.bits().div_ceil(8)));
    }

    /// Hides a value from both compilers' folding.
    pub fn opaque(&mut self, ty: Type, value: &str) -> String {
        self.line(format_args!("  store volatile {ty} {value}, ptr @cell"));
        self.value(format_args!("load volatile {ty}, ptr @cell"))
    }

    /// A value that is often at the edge of its type's range, and sometimes a constant.
    pub fn input(&mut self, ty: Type) -> String {
        if ty.is_float() {
            return self.float_input(ty);
        }
        let bits = ty.width();
        let constant = match self.rng.u8(..4) {
            0 => ty.splat(self.integer(bits)),
            _ => ty.constant(|| self.integer(bits)),
        };
        if self.rng.u8(..4) == 0 { constant } else { self.opaque(ty, &constant) }
    }

    fn integer(&mut self, bits: u32) -> String {
        let (kind, edge) = (self.rng.u8(..8), self.rng.u32(..bits));
        let mut bit = |at: u32| match kind {
            _ if at >= bits => false,
            0 => at == bits - 1,
            1 => at < bits - 1,
            2 => at >= edge.min(2),
            3 => at < 3 && self.rng.bool(),
            4 => at == edge,
            5 => at < edge && self.rng.bool(),
            _ => self.rng.bool(),
        };
        let digit =
            |digit: u32| char::from_digit((0..4).map(|at| u32::from(bit(4 * digit + at)) << at).sum(), 16).unwrap();
        format!("u0x{}", (0..bits.div_ceil(4)).rev().map(digit).collect::<String>())
    }

    fn float_input(&mut self, ty: Type) -> String {
        const EDGES: [f64; 12] =
            [0.0, 1.0, 0.5, 2.5, 127.5, 255.0, 65504.0, 2147483648.0, 1e19, 1e-40, f64::INFINITY, f64::NAN];
        let doubles = ty.with(FLOATS[1]);
        let constant = doubles.constant(|| {
            let size = if self.rng.u8(..3) == 0 {
                self.pick(&EDGES)
            } else {
                self.rng.f64() * 2f64.powi(self.rng.i32(-4..18))
            };
            format!("0x{:016X}", if self.rng.bool() { size } else { -size }.to_bits())
        });
        let value = self.opaque(doubles, &constant);
        match ty.width() {
            64 => value,
            ..64 => self.value(format_args!("fptrunc {doubles} {value} to {ty}")),
            _ => self.value(format_args!("fpext {doubles} {value} to {ty}")),
        }
    }

    /// `value`, changed so that `operation` is defined with it as the second operand.
    pub fn safe_operand(&mut self, operation: &str, ty: Type, value: &str) -> String {
        let flags = ty.with(Scalar::Int(1));
        let (test, limit, instead) = match operation {
            "udiv" | "urem" => ("ne", 0, 1),
            "sdiv" | "srem" => {
                let next = self.value(format_args!("add {ty} {value}, {}", ty.splat(1)));
                let is_safe = self.value(format_args!("icmp ugt {ty} {next}, {}", ty.splat(1)));
                return self.value(format_args!("select {flags} {is_safe}, {ty} {value}, {ty} {}", ty.splat(1)));
            }
            "shl" | "lshr" | "ashr" | "sshl.sat" | "ushl.sat" if ty.width() > 1 => {
                return match self.rng.bool() {
                    true => ty.splat(self.rng.u32(..ty.width())),
                    false => self.value(format_args!("urem {ty} {value}, {}", ty.splat(ty.width()))),
                };
            }
            "shl" | "lshr" | "ashr" | "sshl.sat" | "ushl.sat" => return ty.splat(0),
            _ => return value.into(),
        };
        let is_safe = self.value(format_args!("icmp {test} {ty} {value}, {}", ty.splat(limit)));
        self.value(format_args!("select {flags} {is_safe}, {ty} {value}, {ty} {}", ty.splat(instead)))
    }

    /// `value` where it converts to an integer of `bits` bits, and zero elsewhere.
    pub fn convertible(&mut self, ty: Type, value: &str, bits: u32, signed: bool) -> String {
        let (flags, wide) = (ty.with(Scalar::Int(1)), ty.with(FLOATS[1]));
        let near = match ty.width() {
            64 => value.into(),
            ..64 => self.value(format_args!("fpext {ty} {value} to {wide}")),
            _ => self.value(format_args!("fptrunc {ty} {value} to {wide}")),
        };
        let limit = 2f64.powi((bits - u32::from(signed)).min(1000) as i32);
        let [low, high] = [if signed { -limit } else { -1.0 }, limit]
            .map(|limit| wide.splat(format_args!("0x{:016X}", limit.to_bits())));
        let above = self.value(format_args!("fcmp ogt {wide} {near}, {low}"));
        let below = self.value(format_args!("fcmp olt {wide} {near}, {high}"));
        let fits = self.value(format_args!("and {flags} {above}, {below}"));
        self.value(format_args!("select {flags} {fits}, {ty} {value}, {ty} zeroinitializer"))
    }
}
