//! Where in its source each instruction of a function came from.
//!
//! Nothing here is read until a backtrace or a debugger asks. Debug info has no bearing on what a program does, so
//! whatever is wrong with it leaves an instruction without a location, and is no error.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

/// The longest chain of scopes, or of inlined calls, that is followed. A chain may be a circle.
const DEEPEST: usize = 256;
/// Linux opens none that is longer.
const LONGEST_PATH: usize = 4096;

/// A place in a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The function that the source has there, by its name in the source.
    pub name: Arc<str>,
    /// The same by its mangled name, if it has one.
    pub symbol: Arc<str>,
    /// The source file's path.
    pub file: Arc<str>,
    /// Zero for code that belongs to no one line.
    pub line: u32,
    /// Zero if it is not known.
    pub column: u32,
    /// The call at which the function was inlined, for [`Locations::caller`].
    caller: Option<u32>,
}

/// The locations of one function. IR text with no debug info is its own source.
#[derive(Debug, Default)]
pub struct Locations {
    start: Option<Location>,
    /// By [`crate::Inst::offset`], in order.
    instructions: Vec<(u32, Location)>,
    calls: Vec<Location>,
}

impl Locations {
    /// Where the function begins.
    pub fn start(&self) -> Option<&Location> {
        self.start.as_ref()
    }

    /// The location of the instruction with this [`crate::Inst::offset`].
    pub fn at(&self, offset: u32) -> Option<&Location> {
        let index = self.instructions.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?;
        Some(&self.instructions[index].1)
    }

    /// The call that was inlined to give the code at `location`.
    pub fn caller(&self, location: &Location) -> Option<&Location> {
        self.calls.get(location.caller? as usize)
    }

    /// For a function that begins on `line` of the IR text `file`, and has instructions at `lines`, by offset.
    pub(crate) fn in_text(file: &str, name: &[u8], line: u32, lines: impl Iterator<Item = (u32, u32)>) -> Self {
        let name: Arc<str> = String::from_utf8_lossy(name).into();
        let start = Location { symbol: name.clone(), name, file: file.into(), line, column: 0, caller: None };
        let instructions = lines.map(|(offset, line)| (offset, Location { line, ..start.clone() })).collect();
        Self { start: Some(start), instructions, calls: Vec::new() }
    }

    /// `points` are in the order of their offsets.
    pub(crate) fn new(nodes: &dyn Nodes, subprogram: u64, points: impl Iterator<Item = (u32, Point)>) -> Self {
        let (read, texts, paths, scopes, call_indices, calls) = Default::default();
        let mut resolver = Resolver { nodes, read, texts, paths, scopes, call_indices, calls };
        let instructions = points.filter_map(|(offset, point)| Some((offset, resolver.locate(point)?))).collect();
        Self { start: resolver.scope(subprogram), instructions, calls: resolver.calls }
    }
}

/// A `DILocation`.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub line: u32,
    pub column: u32,
    pub scope: u64,
    pub inlined_at: Option<u64>,
}

/// As much of a metadata node as locations need. A reader numbers nodes and strings as it likes.
#[derive(Clone, Copy)]
pub(crate) enum Node {
    Point(Point),
    Block { parent: u64, file: Option<u64> },
    Subprogram { name: Option<u64>, symbol: Option<u64>, file: Option<u64>, line: u32 },
    File { name: Option<u64>, folder: Option<u64> },
}

pub(crate) trait Nodes {
    fn node(&self, number: u64) -> Option<Node>;

    fn string(&self, number: u64) -> Option<String>;
}

/// Follows references, and remembers each answer so that the work is linear.
struct Resolver<'a> {
    nodes: &'a dyn Nodes,
    read: FxHashMap<u64, Option<Node>>,
    texts: FxHashMap<u64, Option<Arc<str>>>,
    paths: FxHashMap<u64, Arc<str>>,
    scopes: FxHashMap<u64, Option<Location>>,
    call_indices: FxHashMap<u64, u32>,
    calls: Vec<Location>,
}

impl Resolver<'_> {
    fn locate(&mut self, point: Point) -> Option<Location> {
        let (mut unseen, mut caller, mut next) = (Vec::new(), None, point.inlined_at);
        while let Some(number) = next {
            caller = self.call_indices.get(&number).copied();
            if caller.is_some() {
                break;
            }
            let Node::Point(call) = self.node(number).filter(|_| unseen.len() < DEEPEST)? else { return None };
            unseen.push((number, call));
            next = call.inlined_at;
        }
        for (number, call) in unseen.into_iter().rev() {
            let location = self.place(call, caller)?;
            caller = Some(self.calls.len() as u32);
            self.call_indices.insert(number, self.calls.len() as u32);
            self.calls.push(location);
        }
        self.place(point, caller)
    }

    fn place(&mut self, Point { line, column, scope, .. }: Point, caller: Option<u32>) -> Option<Location> {
        Some(Location { line, column, caller, ..self.scope(scope)? })
    }

    /// The start of the function around a scope, but in the scope's own file.
    fn scope(&mut self, number: u64) -> Option<Location> {
        if let Some(known) = self.scopes.get(&number) {
            return known.clone();
        }
        let found = self.search(number);
        self.scopes.entry(number).or_insert(found).clone()
    }

    fn search(&mut self, mut scope: u64) -> Option<Location> {
        let mut innermost_file = None;
        for _ in 0..DEEPEST {
            match self.node(scope)? {
                Node::Block { parent, file } => (scope, innermost_file) = (parent, innermost_file.or(file)),
                Node::Subprogram { name, symbol, file, line } => {
                    let (name, symbol) = (self.text(name.or(symbol)?)?, self.text(symbol.or(name)?)?);
                    let file = self.path(innermost_file.or(file)?)?;
                    return Some(Location { name, symbol, file, line, column: 0, caller: None });
                }
                Node::Point(_) | Node::File { .. } => return None,
            }
        }
        None
    }

    fn node(&mut self, number: u64) -> Option<Node> {
        *self.read.entry(number).or_insert_with(|| self.nodes.node(number))
    }

    fn text(&mut self, number: u64) -> Option<Arc<str>> {
        self.texts.entry(number).or_insert_with(|| self.nodes.string(number).map(Into::into)).clone()
    }

    fn path(&mut self, file: u64) -> Option<Arc<str>> {
        let Node::File { name, folder } = self.node(file)? else { return None };
        let (name, folder) = (self.text(name?)?, folder.and_then(|folder| self.text(folder)).unwrap_or_default());
        let join = || Path::new(&*folder).join(&*name).to_string_lossy().into();
        (folder.len() + name.len() <= LONGEST_PATH).then(|| self.paths.entry(file).or_insert_with(join).clone())
    }
}
