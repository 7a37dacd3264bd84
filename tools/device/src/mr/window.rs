// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows (InfiniBand specification, 10.6.7.2). They have keys in the table of regions.

use ferrule_hw::Access;
use ferrule_hw::cmd::Refusal;
use ferrule_hw::extended::{AllocWindow, WindowKind};
use ferrule_hw::sqe::Binding;
use ferrule_transport::Violation;

use super::{Accessor, Mr, MrKind, MrRange, MrTable, QpSerial};

/// What a window is bound to.
#[derive(Clone, Copy, Debug)]
pub(super) struct MwBinding {
    /// The region's index.
    region: u32,
    /// Its generation. A window outlives that, and then reaches nothing.
    generation: u64,
    /// The only queue pair through which peers reach it, if it is of type 2.
    qp: Option<QpSerial>,
    /// The part of the region, with the addresses that peers use.
    span: MrRange,
}

impl MwBinding {
    pub(super) fn admits(&self, accessor: Accessor) -> bool {
        self.qp.is_none() || self.qp == accessor.qp
    }
}

impl MrTable {
    pub(crate) fn allocate_window(&mut self, command: &AllocWindow) -> Result<(), Refusal> {
        let window = Mr {
            tag: command.key.tag(),
            pdn: command.pdn,
            access: Access::default(),
            kind: MrKind::Window {
                kind: command.kind,
                bound: None,
            },
        };
        self.table.insert(command.key.index(), window)
    }

    /// Binds a window, or unbinds one of type 1, and gives it a new tag.
    pub(crate) fn bind(&mut self, accessor: Accessor, request: &Binding) -> Result<(), Violation> {
        let target = match request.length {
            0 => None,
            _ => Some(self.check_binding(accessor, request)?),
        };
        let window = self.mr_mut(accessor, request.window)?;
        let MrKind::Window { kind, bound } = &mut window.kind else {
            return Err(Violation::Key);
        };
        let allowed = match kind {
            WindowKind::Type1 => window.tag == request.window.tag() && !request.zero_based,
            WindowKind::Type2 => bound.is_none() && target.is_some(),
        };
        if *kind != request.kind || !allowed {
            return Err(Violation::Key);
        }
        let old = std::mem::replace(bound, target);
        (window.tag, window.access) = (request.tag, request.access);
        self.count_binding(old, -1);
        self.count_binding(target, 1);
        Ok(())
    }

    /// Adds `change` to the windows of a binding's region, unless that has since been replaced.
    pub(super) fn count_binding(&mut self, bound: Option<MwBinding>, change: i32) {
        let Some(bound) = bound else { return };
        match self
            .table
            .get_mut(bound.region)
            .map(|region| &mut region.kind)
        {
            Some(MrKind::Normal {
                generation,
                bound_windows,
                ..
            }) if *generation == bound.generation => {
                *bound_windows = bound_windows.saturating_add_signed(change);
            }
            _ => {}
        }
    }

    /// Checks that a region allows a binding that is not empty.
    fn check_binding(
        &mut self,
        accessor: Accessor,
        request: &Binding,
    ) -> Result<MwBinding, Violation> {
        let region = self.mr_mut(accessor, request.region)?;
        let (span, generation) = match &region.kind {
            MrKind::Normal {
                span, generation, ..
            } if region.tag == request.region.tag() => (span, *generation),
            _ => return Err(Violation::Key),
        };
        let writes = [Access::REMOTE_WRITE, Access::REMOTE_ATOMIC];
        let needed = match writes.iter().any(|right| request.access.contains(*right)) {
            true => Access::BIND | Access::LOCAL_WRITE,
            false => Access::BIND,
        };
        if !region.access.contains(needed) {
            return Err(Violation::Rights);
        }
        let position = span.position(request.start, request.length)?;
        Ok(MwBinding {
            region: request.region.index(),
            generation,
            qp: accessor.qp.filter(|_| request.kind == WindowKind::Type2),
            span: MrRange {
                start: if request.zero_based { 0 } else { request.start },
                length: request.length,
                pages: span.pages.after(position),
            },
        })
    }

    /// Returns what a peer reaches through a window.
    pub(super) fn through<'r>(
        &self,
        bound: &'r MwBinding,
        accessor: Accessor,
    ) -> Option<&'r MrRange> {
        let alive = matches!(
            self.table.get(bound.region)?.kind,
            MrKind::Normal { generation, .. } if generation == bound.generation
        );
        (alive && bound.admits(accessor)).then_some(&bound.span)
    }
}
