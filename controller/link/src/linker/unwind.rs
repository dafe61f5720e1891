//! Lists relocated `.eh_frame` records in the executor's unwind table.

use farjit_protocol::unwind::UnwindTableError;
use farjit_protocol::{RemoteAddr, Writes};
use gimli::{BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};
use smallvec::SmallVec;

use super::Linker;
use super::x86_64::Contents;
use crate::{Error, Result, UnitId};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Frame {
    code: RemoteAddr,
    size: u64,
    record: RemoteAddr,
}

pub(super) type Frames = SmallVec<[Frame; 2]>;

impl Linker {
    pub(super) fn find_frames(&self, unit: UnitId, contents: &Contents<'_>, frames: &mut Frames) -> Result<()> {
        let mut section = EhFrame::new(contents.bytes, LittleEndian);
        section.set_address_size(8);
        let bases = BaseAddresses::default().set_eh_frame(contents.address.0);
        let mut entries = section.entries(&bases);
        let mut last_cie: Option<CommonInformationEntry<_>> = None;
        let malformed = |error| Error::malformed(self.program.file(unit), format_args!("its unwind data: {error}"));
        while let Some(entry) = entries.next().map_err(malformed)? {
            let partial = match entry {
                CieOrFde::Fde(partial) => partial,
                CieOrFde::Cie(cie) => {
                    last_cie = Some(cie);
                    continue;
                }
            };
            let cie = |section: &EhFrame<_>, bases: &_, offset: EhFrameOffset| match &last_cie {
                Some(cie) if cie.offset() == offset.0 => Ok(cie.clone()),
                _ => section.cie_from_offset(bases, offset),
            };
            let fde = partial.parse(cie).map_err(malformed)?;
            let (code, size) = (RemoteAddr(fde.initial_address()), fde.len());
            // The record of a discarded function is left unrelocated, and so points at no code.
            if size != 0 && self.memory.code.region.offset_of(code, size).is_some() {
                frames.push(Frame { code, size, record: contents.address.offset(fde.offset() as u64) });
            }
        }
        Ok(())
    }

    /// `unit` is the one to blame if the records overlap.
    pub(super) fn register_frames(&mut self, unit: UnitId, frames: &mut Frames, writes: &mut Writes) -> Result<()> {
        frames.sort_unstable();
        frames
            .iter()
            .try_for_each(|frame| self.unwind_table.append(frame.code, frame.size, frame.record, writes))
            .map_err(|error| match error {
                UnwindTableError::Full => Error::Full("unwind data"),
                UnwindTableError::Misplaced(_) => Error::malformed(self.program.file(unit), error),
            })
    }
}
