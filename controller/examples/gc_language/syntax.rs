//! Reads S-expressions.

pub enum Form<'a> {
    Atom(&'a str),
    List(Vec<Form<'a>>),
}

/// A `;` starts a comment.
pub fn read(source: &str) -> Result<Vec<Form<'_>>, String> {
    let (mut outer, mut forms) = (Vec::new(), Vec::new());
    let lines = source.lines().filter_map(|line| line.split(';').next());
    for word in lines.flat_map(str::split_whitespace).flat_map(|word| word.split_inclusive(['(', ')'])) {
        let atom = word.trim_end_matches(['(', ')']);
        if !atom.is_empty() {
            forms.push(Form::Atom(atom));
        }
        if word.ends_with('(') {
            outer.push(std::mem::take(&mut forms));
        } else if word.ends_with(')') {
            let list = std::mem::replace(&mut forms, outer.pop().ok_or("a `)` closes nothing")?);
            forms.push(Form::List(list));
        }
    }
    if outer.is_empty() { Ok(forms) } else { Err("a `(` is never closed".into()) }
}
