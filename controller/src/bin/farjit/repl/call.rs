//! Turns the words of a `:call` into IR that makes the call. The compiler then sees to every type and convention.

use std::fmt::Write;

use farjit_ir::passes::incremental::Entry;
use farjit_ir::{FloatKind, GlobalKind, Module, Type, TypeKind, print};

use super::{Failure, Outcome, show};

/// The function that [`Call::text`] defines. It takes a pointer to room for the result.
pub const ENTRY: &str = "repl call";

/// Copies bytes into the executor for good, since the program may keep a pointer to them, and gives their address.
pub type Store<'a> = &'a mut dyn FnMut(&[u8]) -> Outcome<u64>;

pub struct Call<'a> {
    pub name: &'a str,
    /// `None` for a function of an object or a library, which is taken to be C's `int f(...)`.
    pub callee: Option<&'a Entry>,
    pub words: &'a [&'a str],
}

impl Call<'_> {
    pub fn text(&self, store: Store<'_>) -> Outcome<String> {
        let name = global(self.name);
        let (prelude, ty, result, arguments) = match self.callee {
            None => {
                let arguments = self.words.iter().map(|word| untyped(word, store)).collect::<Outcome<Vec<_>>>()?;
                (format!("declare i32 {name}(...)\n"), "i32 (...)".into(), "i32".into(), arguments)
            }
            Some(Entry { module, global, .. }) => {
                let ty = module[*global].ty;
                let Some(signature) = module.types.signature(ty) else {
                    return Err(format!("{name} is no function; `:print {}` shows it", self.name).into());
                };
                if module.types[signature.result].size > show::MOST_BYTES {
                    return Err(format!("the result of {name} is too large to show").into());
                }
                let arguments = self.arguments(module, ty, store)?;
                (String::new(), print::ty(module, ty), print::ty(module, signature.result), arguments)
            }
        };
        let call = format!("call {ty} {name}({})", arguments.join(", "));
        let body = match &*result {
            "void" => call,
            _ => format!("%result = {call}\nstore {result} %result, ptr %room, align 1"),
        };
        Ok(format!("{prelude}define void {}(ptr %room) {{\n{body}\nret void\n}}", global(ENTRY)))
    }

    fn arguments(&self, module: &Module, ty: Type, store: Store<'_>) -> Outcome<Vec<String>> {
        let Some(signature) = module.types.signature(ty) else { return Ok(Vec::new()) };
        let (params, words) = (&signature.params[..], self.words);
        if let ("main", [Type::I32, Type::PTR] | [Type::I32, Type::PTR, Type::PTR]) = (self.name, params) {
            return command_line(words, params.len(), store);
        }
        if words.len() < params.len() || (words.len() > params.len() && !signature.variadic) {
            let (least, plural) =
                (if signature.variadic { "at least " } else { "" }, if params.len() == 1 { "" } else { "s" });
            let (name, count, ty) = (global(self.name), params.len(), module.types.display(ty));
            return Err(
                format!("{name} is `{ty}`, and takes {least}{count} argument{plural}, not {}", words.len()).into()
            );
        }
        let argument = |(index, word): (usize, &&str)| match params.get(index) {
            Some(&param) => {
                Ok(format!("{} {}", print::ty(module, param), constant(module.types.kind(param), word, store)?))
            }
            None => untyped(word, store),
        };
        words.iter().enumerate().map(argument).collect()
    }
}

/// A pass that gives each call the convention and attributes that its callee has, which the text leaves out.
pub fn match_callees(module: &mut Module) {
    module.rewrite_bodies("match callees", |module, body, _| {
        for call in &mut body.calls {
            let callee = body.values.global(call.callee).map(|callee| &module[callee].kind);
            if let Some(GlobalKind::Function { conv, attributes }) = callee {
                (call.conv, call.attributes) = (*conv, attributes.clone());
            }
        }
        Ok(true)
    });
}

/// IR that stores the address of a variable, which for a thread-local only the executor knows.
pub fn address_text(name: &str) -> String {
    format!("define void {}(ptr %room) {{\nstore ptr {}, ptr %room\nret void\n}}", global(ENTRY), global(name))
}

/// A name as IR spells it.
pub fn global(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"$._-".contains(&byte);
    if name.bytes().all(is_plain) && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return format!("@{name}");
    }
    let escape = |mut text: String, byte: u8| {
        _ = if is_plain(byte) || byte == b' ' { text.write_char(byte.into()) } else { write!(text, "\\{byte:02X}") };
        text
    };
    name.bytes().fold("@\"".into(), escape) + "\""
}

/// `argc`, `argv` and an empty environment.
fn command_line(words: &[&str], count: usize, store: Store<'_>) -> Outcome<Vec<String>> {
    let mut list = Vec::new();
    for word in ["main"].iter().chain(words) {
        list.extend(store(&string(word).unwrap_or_else(|| Ok([word.as_bytes(), b"\0"].concat()))?)?.to_le_bytes());
    }
    let (end, argv) = (list.len() as u64, store(&[list, vec![0; 8]].concat())?);
    let all =
        [format!("i32 {}", words.len() + 1), format!("ptr {}", pointer(argv)), format!("ptr {}", pointer(argv + end))];
    Ok(all.into_iter().take(count).collect())
}

/// An argument with no parameter to give it a type.
fn untyped(word: &str, store: Store<'_>) -> Outcome<String> {
    let (spelling, kind) = match word {
        _ if integer(word).is_some() => ("i64", TypeKind::Int(64)),
        _ if word.parse::<f64>().is_ok() => ("double", TypeKind::Float(FloatKind::Double)),
        _ => ("ptr", TypeKind::Pointer { address_space: 0 }),
    };
    Ok(format!("{spelling} {}", constant(&kind, word, store)?))
}

/// Numbers and pointers are read as a person writes them. Anything else must be in IR's own spelling.
fn constant(kind: &TypeKind, word: &str, store: Store<'_>) -> Outcome<String> {
    let wrong = |wanted: &str| Failure::from(format!("`{word}` is not {wanted}"));
    Ok(match *kind {
        TypeKind::Int(bits) => {
            let (is_negative, size) = integer(word).ok_or_else(|| wrong("an integer"))?;
            let needed =
                if is_negative && size > 0 { 129 - (size - 1).leading_zeros() } else { 128 - size.leading_zeros() };
            if needed > bits {
                return Err(wrong(&format!("in the range of `i{bits}`")));
            }
            format!("{}{size}", if is_negative { "-" } else { "" })
        }
        TypeKind::Float(float) => match word.parse::<f64>() {
            Ok(_)
                if float == FloatKind::Float
                    && let Ok(number) = word.parse::<f32>() =>
            {
                format!("0x{:016X}", f64::from(number).to_bits())
            }
            Ok(number) if float == FloatKind::X86Fp80 => extended(number),
            Ok(number) => format!("0x{:016X}", number.to_bits()),
            Err(_) if word.starts_with("0x") => word.into(),
            Err(_) => return Err(wrong("a number")),
        },
        TypeKind::Pointer { .. } => match (string(word), integer(word)) {
            (Some(bytes), _) => pointer(store(&bytes?)?),
            (_, Some((false, address))) if let Ok(address) = u64::try_from(address) => pointer(address),
            _ if word == "null" || word.starts_with('@') => word.into(),
            _ => return Err(wrong("a pointer: `null`, `@name`, an address or a string in double quotes")),
        },
        _ => word.into(),
    })
}

fn pointer(address: u64) -> String {
    format!("inttoptr (i64 {address} to ptr)")
}

/// Whether it is negative, and its size.
fn integer(word: &str) -> Option<(bool, u128)> {
    let (is_negative, digits) = word.strip_prefix('-').map_or((false, word), |digits| (true, digits));
    let size = match digits.as_bytes() {
        b"true" | b"false" => (digits == "true").into(),
        &[b'\'', character, b'\''] => character.into(),
        [b'0', b'x', ..] => u128::from_str_radix(&digits[2..], 16).ok()?,
        _ => digits.parse().ok()?,
    };
    Some((is_negative, size))
}

/// The same number as an `x86_fp80`, which IR can spell only by its bits.
fn extended(number: f64) -> String {
    let (sign, exponent, fraction) =
        (number.to_bits() >> 63, number.to_bits() >> 52 & 0x7FF, number.to_bits() << 12 >> 1);
    let (exponent, significand) = match (exponent, fraction) {
        (0, 0) => (0, 0),
        (0, _) => (16383 - 1022 - u64::from(fraction.leading_zeros()), fraction << fraction.leading_zeros()),
        (0x7FF, _) => (0x7FFF, 1 << 63 | fraction),
        _ => (16383 - 1023 + exponent, 1 << 63 | fraction),
    };
    format!("0xK{:04X}{significand:016X}", sign << 15 | exponent)
}

/// The bytes of a word in double quotes, with a zero at the end. It takes IR's escapes and C's common ones.
fn string(word: &str) -> Option<Outcome<Vec<u8>>> {
    let (mut rest, mut bytes) = (word.strip_prefix('"')?.strip_suffix('"')?.as_bytes(), Vec::new());
    let hex = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    loop {
        let (byte, length) = match *rest {
            [] => return Some(Ok([bytes, vec![0]].concat())),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', same @ (b'\\' | b'"'), ..] => (same, 2),
            [b'\\', _, _, ..] if let Some(byte) = hex(&rest[1..3]) => (byte, 3),
            [b'\\', ..] => {
                return Some(
                    Err(format!(r#"{word} has an escape other than \n, \t, \\, \" or two hex digits"#).into()),
                );
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Cuts a line at spaces and commas, except inside quotes and brackets.
pub fn words(line: &str) -> Outcome<Vec<&str>> {
    let (mut words, mut start, mut depth, mut quote, mut is_escaped) = (Vec::new(), 0, 0usize, None, false);
    for (at, character) in line.char_indices().chain([(line.len(), ' ')]) {
        match (character, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', Some('"')) => is_escaped = true,
            (_, Some(open)) => quote = quote.filter(|_| character != open),
            ('"' | '\'', _) => quote = Some(character),
            ('(' | '[' | '{' | '<', _) => depth += 1,
            (')' | ']' | '}' | '>', _) => depth = depth.saturating_sub(1),
            (' ' | '\t' | ',', _) if depth == 0 => {
                words.extend(Some(&line[start..at]).filter(|word| !word.is_empty()));
                start = at + 1;
            }
            _ => {}
        }
    }
    if start > line.len() { Ok(words) } else { Err("a quote or a bracket is never closed".into()) }
}
