//! Links artifacts: compiled functions, and the variables that they lead to.

use farjit_protocol::{RemoteAddr, Writes};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::functions::FunctionId;
use super::values::Value;
use super::x86_64::{Contents, Formula};
use super::{Host, Linked, Linker, Version};
use crate::error::shown;
use crate::program::unit::is_alignment;
use crate::{Artifact, Error, Result, Section, SectionKind, SymbolRef, Target};

type Values = SmallVec<[Value; 16]>;

impl Linker {
    /// `defines` is the function that the artifact is about to become.
    pub(super) fn link_code(
        &mut self,
        owner: SymbolRef,
        artifact: &Artifact,
        defines: Option<(FunctionId, Version)>,
        host: &mut dyn Host,
        writes: &mut Writes,
    ) -> Result<Linked> {
        self.check_loaded(owner)?;
        let mut values = self.values_for(owner, artifact)?;
        if !self.unwritten.is_empty() {
            let faults = self.faults.len();
            self.write_variables(host, writes)?;
            if self.faults.len() != faults {
                values = self.values_for(owner, artifact)?;
            }
        }
        let sections = self.place_sections(owner, &artifact.sections)?;
        if sections.is_empty() {
            return Err(self.bad_artifact(owner));
        }
        // Other recursive calls are made to follow the function when it is installed.
        let own_code = defines.filter(|&(_, version)| version == Version::Final).map(|(id, _)| (id, sections[0]));
        let mut frames = SmallVec::new();
        for (section, &address) in artifact.sections.iter().zip(&sections) {
            let bytes = writes.put(address, &section.bytes);
            let mut contents = Contents { own_code, ..Contents::new(bytes, address, section.kind) };
            self.relocate_section(owner, artifact, section, &values, &sections, &mut contents)?;
            if section.kind == SectionKind::Unwind {
                self.find_frames(owner.unit, &contents, &mut frames)?;
            }
        }
        self.register_frames(owner.unit, &mut frames, writes)?;
        Ok(Linked { sections })
    }

    /// Writes every variable that has been placed, and those that they lead to. One that cannot be written is marked
    /// as broken, along with all that lead to it.
    pub(super) fn write_variables(&mut self, host: &mut dyn Host, writes: &mut Writes) -> Result<()> {
        let mut references = Vec::new();
        let mut broken = Vec::new();
        while let Some((variable, place)) = self.unwritten.pop() {
            let written = host.variable(variable).map_err(Error::from).and_then(|artifact| {
                self.write_variable(variable, place, &artifact, writes)?;
                references.extend(artifact.symbols.iter().map(|&symbol| (variable, symbol)));
                Ok(())
            });
            if let Err(error) = written {
                broken.push((variable, self.faults.len() as u32));
                self.faults.push(error);
            }
        }
        let Some(&(_, first)) = broken.first() else { return Ok(()) };
        self.mark_broken(broken, &references);
        // Running out of room is no fault of one variable.
        self.faults[first as usize..].iter().find(|fault| matches!(fault, Error::Full(_))).cloned().map_or(Ok(()), Err)
    }

    #[cold]
    fn mark_broken(&mut self, mut broken: Vec<(SymbolRef, u32)>, references: &[(SymbolRef, SymbolRef)]) {
        let mut users = FxHashMap::<_, Vec<_>>::default();
        for &(user, symbol) in references {
            if let Some((used, _)) = self.program.bound(symbol).ok().and_then(|bound| self.program.past_aliases(bound))
            {
                users.entry(used).or_default().push(user);
            }
        }
        while let Some((variable, fault)) = broken.pop() {
            self.set_value(variable, Value::Broken(fault));
            broken.extend(users.remove(&variable).into_iter().flatten().map(|user| (user, fault)));
        }
    }

    fn write_variable(
        &mut self,
        variable: SymbolRef,
        place: Value,
        artifact: &Artifact,
        writes: &mut Writes,
    ) -> Result<()> {
        let size = self.program.symbol(variable).body.size().unwrap_or(0);
        let fits = |(first, _): &(&Section, _)| first.size.max(first.bytes.len() as u64) <= size;
        let (first, rest) = artifact.sections.split_first().filter(fits).ok_or_else(|| self.bad_artifact(variable))?;
        let values = self.values_for(variable, artifact)?;
        let mut sections = self.place_sections(variable, rest)?;
        sections.insert(0, if let Value::Address(address) = place { address } else { RemoteAddr(0) });
        if let Value::ThreadLocal { block, offset } = place {
            let mut bytes = first.bytes.clone();
            let mut contents = Contents::new(&mut bytes, RemoteAddr(0), SectionKind::ThreadLocal);
            self.relocate_section(variable, artifact, first, &values, &sections, &mut contents)?;
            self.thread_locals.initialize(block, offset, &bytes);
        }
        let written = usize::from(matches!(place, Value::ThreadLocal { .. }));
        for (section, &address) in artifact.sections.iter().zip(&sections).skip(written) {
            let mut contents = Contents::new(writes.put(address, &section.bytes), address, SectionKind::Data);
            self.relocate_section(variable, artifact, section, &values, &sections, &mut contents)?;
        }
        Ok(())
    }

    /// The values of an artifact's symbols. A missing function becomes a trap that names it and `user`.
    fn values_for(&mut self, user: SymbolRef, artifact: &Artifact) -> Result<Values> {
        let mut values = Values::with_capacity(artifact.symbols.len());
        for &symbol in &artifact.symbols {
            self.check_loaded(symbol)?;
            let mut value = self.value(symbol)?;
            if matches!(value, Value::Missing(_) | Value::Broken(_) | Value::Absent) {
                let error = self.unusable(value, symbol, user.unit, self.program.name(user));
                if !self.is_missing_function(value) {
                    return Err(error);
                }
                value = Value::Address(self.trap(value, error)?);
            }
            values.push(value);
        }
        Ok(values)
    }

    fn place_sections(&mut self, owner: SymbolRef, sections: &[Section]) -> Result<SmallVec<[RemoteAddr; 4]>> {
        let place = |&Section { kind, align, size, ref bytes, .. }: &Section| match kind {
            _ if !is_alignment(align) || bytes.len() as u64 > size => Err(self.bad_artifact(owner)),
            SectionKind::Code => self.memory.code.take(size, align),
            SectionKind::ReadOnly | SectionKind::Unwind => self.memory.read_only.take(size, align),
            SectionKind::Data if bytes.is_empty() => self.memory.zero.take(size, align),
            SectionKind::Data => self.memory.data(size, align),
            SectionKind::Counters => self.memory.counters.take(size, align),
            SectionKind::ThreadLocal => Err(self.bad_artifact(owner)),
        };
        sections.iter().map(place).collect()
    }

    fn relocate_section(
        &mut self,
        owner: SymbolRef,
        artifact: &Artifact,
        section: &Section,
        values: &[Value],
        sections: &[RemoteAddr],
        contents: &mut Contents<'_>,
    ) -> Result<()> {
        for relocation in &section.relocations {
            let target = match relocation.target {
                Target::Symbol(index) => {
                    values.get(index as usize).map(|&value| (value, artifact.symbols[index as usize]))
                }
                Target::Section(index) => sections.get(index as usize).map(|&start| (Value::Address(start), owner)),
            };
            let (value, symbol) = target.ok_or_else(|| self.bad_artifact(owner))?;
            let (offset, formula) = (relocation.offset as usize, Formula::from(relocation.kind));
            if let Err(problem) = self.relocate(contents, offset, formula, value, relocation.addend) {
                return Err(problem.describe(
                    self.program.file(owner.unit),
                    self.program.name(symbol),
                    self.program.name(owner),
                ));
            }
        }
        Ok(())
    }

    #[cold]
    fn bad_artifact(&self, owner: SymbolRef) -> Error {
        let name = shown(self.program.name(owner));
        Error::malformed(
            self.program.file(owner.unit),
            format_args!("the contents supplied for `{name}` are inconsistent"),
        )
    }
}
