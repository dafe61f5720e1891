//! Compiles the language to LLVM IR.
//!
//! A value is `nil` (null), a number `n` (the word `2n + 1`) or the address of a pair. A function takes the address of
//! its arguments, which the caller keeps in an argument block. Any call may move every pair, so a value goes into a
//! root before the next call is made.

use crate::syntax::Form::{self, Atom, List};

/// A value in IR, such as `%v3` or `null`.
type Operand = String;

/// The functions of `runtime.ll`.
const BUILT_IN: [&str; 8] = ["cons", "first", "rest", "+", "<", "throw", "print", "collections"];

/// Each form is `(def (name parameter...) body...)`.
pub fn module(forms: &[Form]) -> Result<String, String> {
    let mut emitter = Emitter::default();
    emitter.line("@thrown = external global ptr\ndeclare void @leave_handlers(i32)");
    BUILT_IN.iter().for_each(|name| emitter.line(format!("declare ptr @\"lisp.{name}\"(ptr)")));
    for form in forms {
        let List(parts) = form else { return Err("expected a definition".into()) };
        let [Atom("def"), List(header), body @ ..] = &parts[..] else { return Err("expected a definition".into()) };
        emitter.function(header, body)?;
    }
    Ok(emitter.text)
}

#[derive(Default)]
struct Emitter<'a> {
    text: String,
    names: usize,
    block: String,
    /// Each variable in scope, with the address of its root.
    variables: Vec<(&'a str, Operand)>,
}

impl<'a> Emitter<'a> {
    fn function(&mut self, header: &[Form<'a>], body: &[Form<'a>]) -> Result<(), String> {
        let [Atom(name), parameters @ ..] = header else { return Err("a function needs a name".into()) };
        self.line(format!("define ptr @\"lisp.{name}\"(ptr %args) nounwind {{"));
        self.variables.clear();
        for (index, parameter) in parameters.iter().enumerate() {
            let Atom(parameter) = parameter else { return Err(format!("a parameter of `{name}` is not a name")) };
            let root = self.value(format!("getelementptr ptr, ptr %args, i64 {index}"));
            self.variables.push((parameter, root));
        }
        let result = self.sequence(body)?;
        self.line(format!("ret ptr {result}\n}}"));
        Ok(())
    }

    fn sequence(&mut self, forms: &[Form<'a>]) -> Result<Operand, String> {
        forms.iter().try_fold("null".into(), |_, form| self.expression(form))
    }

    fn expression(&mut self, form: &Form<'a>) -> Result<Operand, String> {
        let parts = match form {
            Atom(atom) => return self.atom(atom),
            List(parts) => &parts[..],
        };
        match parts {
            [Atom("let"), Atom(name), value, body @ ..] => {
                let value = self.expression(value)?;
                self.bind(name, &value, body)
            }
            [Atom("set"), Atom(name), value] => {
                let (value, root) = (self.expression(value)?, self.variable(name)?);
                self.line(format!("store ptr {value}, ptr {root}"));
                Ok(value)
            }
            [Atom("if"), condition, then, otherwise] => {
                let holds = self.condition(condition)?;
                self.choose(&holds, |this| this.expression(then), |this| this.expression(otherwise))
            }
            [Atom("while"), condition, body @ ..] => self.repeat(condition, body),
            [Atom("try"), body, Atom("catch"), Atom(name), handler @ ..] => self.attempt(body, name, handler),
            [Atom(name), arguments @ ..] => self.call(name, arguments),
            _ => Err("a list must start with a name".into()),
        }
    }

    fn atom(&mut self, atom: &str) -> Result<Operand, String> {
        Ok(match atom.parse::<i32>() {
            Ok(number) => format!("inttoptr (i64 {} to ptr)", 2 * i64::from(number) + 1),
            Err(_) if atom == "nil" => "null".into(),
            Err(_) => self.value(format!("load ptr, ptr {}", self.variable(atom)?)),
        })
    }

    fn variable(&self, name: &str) -> Result<Operand, String> {
        let found = self.variables.iter().rfind(|(known, _)| *known == name);
        found.map(|(_, root)| root.clone()).ok_or_else(|| format!("there is no variable `{name}`"))
    }

    fn bind(&mut self, name: &'a str, value: &str, body: &[Form<'a>]) -> Result<Operand, String> {
        let root = self.value("call ptr @llvm.farjit.gc.root()");
        self.line(format!("store ptr {value}, ptr {root}"));
        self.variables.push((name, root.clone()));
        let result = self.sequence(body)?;
        self.variables.pop();
        self.line(format!("call void @llvm.farjit.gc.kill(ptr {root})"));
        Ok(result)
    }

    fn call(&mut self, name: &str, arguments: &[Form<'a>]) -> Result<Operand, String> {
        let block = self.value(format!("call ptr @llvm.farjit.gc.args(i32 {})", arguments.len()));
        for (index, argument) in arguments.iter().enumerate() {
            let value = self.expression(argument)?;
            let root = self.value(format!("getelementptr ptr, ptr {block}, i64 {index}"));
            self.line(format!("store ptr {value}, ptr {root}"));
        }
        Ok(self.value(format!("call ptr @\"lisp.{name}\"(ptr {block})")))
    }

    /// The handler is left on both ways out. The second time, that is before the code that catches runs.
    fn attempt(&mut self, body: &Form<'a>, name: &'a str, handler: &[Form<'a>]) -> Result<Operand, String> {
        const LEAVE: &str = "call void @leave_handlers(i32 1)";
        let returned = self.value("call i32 @llvm.farjit.enter.handler()");
        let is_first = self.value(format!("icmp eq i32 {returned}, 0"));
        let run = |this: &mut Self| this.expression(body).inspect(|_| this.line(LEAVE));
        self.choose(&is_first, run, |this| {
            this.line(LEAVE);
            let thrown = this.value("load ptr, ptr @thrown");
            this.bind(name, &thrown, handler)
        })
    }

    fn repeat(&mut self, condition: &Form<'a>, body: &[Form<'a>]) -> Result<Operand, String> {
        let [test, trip, done] = self.labels();
        self.line(format!("br label %{test}"));
        self.start(&test);
        let holds = self.condition(condition)?;
        self.line(format!("br i1 {holds}, label %{trip}, label %{done}"));
        self.start(&trip);
        self.sequence(body)?;
        self.line(format!("br label %{test}"));
        self.start(&done);
        Ok("null".into())
    }

    fn condition(&mut self, form: &Form<'a>) -> Result<Operand, String> {
        let value = self.expression(form)?;
        Ok(self.value(format!("icmp ne ptr {value}, null")))
    }

    fn choose(
        &mut self,
        holds: &str,
        then: impl Fn(&mut Self) -> Result<Operand, String>,
        otherwise: impl Fn(&mut Self) -> Result<Operand, String>,
    ) -> Result<Operand, String> {
        let [first, second, done] = self.labels();
        self.line(format!("br i1 {holds}, label %{first}, label %{second}"));
        let mut arm = |label, emit: &dyn Fn(&mut Self) -> Result<Operand, String>| {
            self.start(label);
            let value = emit(self)?;
            self.line(format!("br label %{done}"));
            Ok::<_, String>(format!("[ {value}, %{} ]", self.block))
        };
        let phi = format!("phi ptr {}, {}", arm(&first, &then)?, arm(&second, &otherwise)?);
        self.start(&done);
        Ok(self.value(phi))
    }

    fn labels<const N: usize>(&mut self) -> [String; N] {
        std::array::from_fn(|_| {
            self.names += 1;
            format!("b{}", self.names)
        })
    }

    fn start(&mut self, label: &str) {
        self.line(format!("{label}:"));
        self.block = label.into();
    }

    fn value(&mut self, operation: impl AsRef<str>) -> Operand {
        self.names += 1;
        let name = format!("%v{}", self.names);
        self.line(format!("{name} = {}", operation.as_ref()));
        name
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend([line.as_ref(), "\n"]);
    }
}
