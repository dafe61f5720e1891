//! `indirectbr`, as a switch on the numbers that stand for blocks' addresses.

use std::collections::BTreeSet;

use farjit_ir::{Block, GlobalKind, Initializer, Inst, Linkage, Op, Result, Type, Value, ValueKind};

use super::Lowering;
use crate::lower::data::{Step, steps};

/// `goto *table[index]` with a constant table. Branching on the index itself spares an interpreter one load on the way
/// to each handler, and spares the linker the table.
pub struct TableJump {
    index: Value,
    labels: Vec<Block>,
}

impl Lowering<'_> {
    pub(super) fn indirect_branch(&mut self, from: Block, address: Value, targets: &[Block]) -> Result<()> {
        let number = |to| self.unit.labels.number(self.module, self.body.function, Some(self.body), to);
        let cases = targets.iter().map(|&to| Ok((number(to)?, to))).collect::<Result<BTreeSet<_>>>()?;
        self.branch_on(from, address, cases)
    }

    pub(super) fn jump_through_table(&mut self, from: Block, TableJump { index, labels }: TableJump) -> Result<()> {
        self.branch_on(from, index, (0..).zip(labels).collect())
    }

    /// Any other key is undefined behaviour, so it may go anywhere.
    fn branch_on(&mut self, from: Block, key: Value, cases: BTreeSet<(u64, Block)>) -> Result<()> {
        let targets: BTreeSet<_> = cases.iter().map(|&(_, to)| to).collect();
        let edges: Vec<_> = targets.into_iter().map(|to| (to, self.bare_edge(to))).collect();
        let Some(&(_, any)) = edges.first() else {
            self.trap();
            return Ok(());
        };
        let edge = |to| edges[edges.partition_point(|edge| edge.0 < to)].1;
        let key = self.e.resize(&self.val(key)?, Type::I32, true);
        self.dispatch(&key, cases.into_iter().map(|(key, to)| (key, edge(to))).collect(), any);
        self.finish_detours(from, edges)
    }

    /// Recognises a block's last three instructions, which are then not lowered one by one.
    pub(super) fn table_jump(&self, insts: &[Inst]) -> Option<TableJump> {
        let (values, [element, load, branch]) = (self.values, insts) else { return None };
        let (
            Op::GetElementPtr { source, base, indices },
            Op::Load { pointer, access },
            Op::IndirectBr { address, targets },
        ) = (element.op, load.op, branch.op)
        else {
            return None;
        };
        let is_chain = pointer == element.result && address == load.result && access.is_plain();
        if !is_chain || self.use_count(pointer) > 1 || self.use_count(address) > 1 {
            return None;
        }
        let mut moving =
            steps(self.e.types, values, source, &values[indices]).filter(|&(index, _)| values.bits(index) != Some(0));
        let (Some((index, Step::Scaled(8))), None) = (moving.next(), moving.next()) else { return None };
        let labels = self.labels_in(base)?;
        // Every target needs a way in, so the table must list them all.
        (BTreeSet::from_iter(&labels) == BTreeSet::from_iter(&values[targets])).then_some(TableJump { index, labels })
    }

    /// The blocks of this function that a constant array lists.
    fn labels_in(&self, table: Value) -> Option<Vec<Block>> {
        let table = self.values.global(table)?;
        let declared = &self.module[table];
        let is_fixed = matches!(declared.kind, GlobalKind::Variable { constant: true, .. })
            && matches!(declared.linkage, Linkage::Internal | Linkage::Private);
        let Initializer { values, root } = is_fixed.then(|| self.module.initializer(table))?.ok()?;
        let ValueKind::Aggregate(entries) = values[root].kind else { return None };
        let label = |&entry: &Value| match values[entry].kind {
            ValueKind::BlockAddress { function, block } if function == self.body.function => Some(block),
            _ => None,
        };
        values[entries].iter().map(label).collect()
    }
}
