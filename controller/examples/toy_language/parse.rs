//! The toy language's syntax. Every value is a 64-bit integer, and a block's value is that of its last expression.

use std::iter::Peekable;

pub struct Function<'a> {
    pub name: &'a str,
    pub parameters: Vec<&'a str>,
    pub body: Expression<'a>,
}

pub enum Expression<'a> {
    Number(i64),
    Variable(&'a str),
    Assign(&'a str, Box<Self>),
    Binary(&'a str, Box<[Self; 2]>),
    Call(&'a str, Vec<Self>),
    If(Box<[Self; 3]>),
    While(Box<[Self; 2]>),
    Block(Vec<Self>),
}

/// The loosest first.
const OPERATORS: [&[&str]; 3] = [&["<"], &["+", "-"], &["*", "/", "%"]];

pub fn program(source: &str) -> Result<Vec<Function<'_>>, String> {
    let mut parser = Parser(tokens(source).peekable());
    let mut functions = Vec::new();
    while parser.0.peek().is_some() {
        parser.expect("fn")?;
        let name = parser.next()?;
        parser.expect("(")?;
        let parameters = parser.list(",", ")", Parser::next)?;
        functions.push(Function { name, parameters, body: parser.block()? });
    }
    Ok(functions)
}

/// A token is a word or any other one character.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let token;
        (token, rest) = rest.split_at(word.max(rest.chars().next()?.len_utf8()));
        Some(token)
    })
}

struct Parser<Tokens: Iterator>(Peekable<Tokens>);

impl<'a, Tokens: Iterator<Item = &'a str>> Parser<Tokens> {
    fn next(&mut self) -> Result<&'a str, String> {
        self.0.next().ok_or_else(|| "the program ends too soon".into())
    }

    fn accept(&mut self, token: &str) -> bool {
        self.0.next_if(|&next| next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        let found = self.next()?;
        if found == token { Ok(()) } else { Err(format!("expected `{token}`, but found `{found}`")) }
    }

    fn list<T>(
        &mut self,
        between: &str,
        end: &str,
        item: fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.accept(end) {
            if !items.is_empty() {
                self.expect(between)?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn block(&mut self) -> Result<Expression<'a>, String> {
        self.expect("{")?;
        self.list(";", "}", Self::expression).map(Expression::Block)
    }

    fn expression(&mut self) -> Result<Expression<'a>, String> {
        self.binary(0)
    }

    fn binary(&mut self, level: usize) -> Result<Expression<'a>, String> {
        let Some(operators) = OPERATORS.get(level) else { return self.primary() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = self.0.next_if(|token| operators.contains(token)) {
            left = Expression::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn primary(&mut self) -> Result<Expression<'a>, String> {
        Ok(match self.next()? {
            "if" => {
                let (condition, then) = (self.expression()?, self.block()?);
                self.expect("else")?;
                Expression::If(Box::new([condition, then, self.block()?]))
            }
            "while" => Expression::While(Box::new([self.expression()?, self.block()?])),
            token if let Ok(number) = token.parse() => Expression::Number(number),
            name if self.accept("(") => Expression::Call(name, self.list(",", ")", Self::expression)?),
            name if self.accept("=") => Expression::Assign(name, Box::new(self.expression()?)),
            name => Expression::Variable(name),
        })
    }
}
