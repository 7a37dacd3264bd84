// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows (MWs; section 10.6.7.2). Their keys are in the same table as those of MRs.

use ferrule_hw::Access;
use ferrule_hw::extended::{AllocWindow, MwType};
use ferrule_hw::sqe::MwBind;
use ferrule_transport::AccessError;

use super::{Accessor, Mr, MrKind, MrRange, MrTable, QpSerial};
use crate::refusal::Result;

/// The part of an MR that an MW is bound to.
#[derive(Clone, Copy, Debug)]
pub(super) struct MwBinding {
    /// The index of the MR's key.
    region: u32,
    /// The MR's generation. If the MR is destroyed or replaced, the MW gives access to nothing.
    generation: u64,
    /// For a type 2 MW, the only QP through which peers may use it.
    qp: Option<QpSerial>,
    /// The range, with the addresses that peers use.
    pub(super) range: MrRange,
}

impl MwBinding {
    pub(super) fn admits(&self, accessor: Accessor) -> bool {
        self.qp.is_none() || self.qp == accessor.qp
    }
}

impl MrTable {
    pub(crate) fn allocate_window(&mut self, command: &AllocWindow) -> Result {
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

    /// Executes a BIND_MW work request, which gives the MW a new tag. A length of zero unbinds a
    /// type 1 MW.
    pub(crate) fn bind(&mut self, accessor: Accessor, request: &MwBind) -> Result<(), AccessError> {
        let target = match request.length {
            0 => None,
            _ => Some(self.check_binding(accessor, request)?),
        };
        let window = self.mr_mut(accessor, request.window)?;
        let MrKind::Window { kind, bound } = &mut window.kind else {
            return Err(AccessError::Key);
        };
        let allowed = match kind {
            MwType::Type1 => window.tag == request.window.tag() && !request.zero_based,
            MwType::Type2 => bound.is_none() && target.is_some(),
        };
        if *kind != request.kind || !allowed {
            return Err(AccessError::Key);
        }
        let old = std::mem::replace(bound, target);
        (window.tag, window.access) = (request.tag, request.access);
        self.count_binding(old, -1);
        self.count_binding(target, 1);
        Ok(())
    }

    /// Adds `change` to the number of MWs that are bound to a binding's MR, unless that MR has been
    /// replaced.
    pub(super) fn count_binding(&mut self, bound: Option<MwBinding>, change: i32) {
        let Some(bound) = bound else { return };
        let region = self.table.get_mut(bound.region);
        match region.map(|region| &mut region.kind) {
            Some(MrKind::Normal {
                generation,
                bound_mws,
                ..
            }) if *generation == bound.generation => {
                *bound_mws = bound_mws.saturating_add_signed(change);
            }
            _ => {}
        }
    }

    /// Checks that an MR allows a binding that is not empty, and returns that binding.
    fn check_binding(
        &mut self,
        accessor: Accessor,
        request: &MwBind,
    ) -> Result<MwBinding, AccessError> {
        let region = self.mr_mut(accessor, request.region)?;
        let (range, generation) = match &region.kind {
            MrKind::Normal {
                range, generation, ..
            } if region.tag == request.region.tag() => (range, *generation),
            _ => return Err(AccessError::Key),
        };
        let writes = [Access::REMOTE_WRITE, Access::REMOTE_ATOMIC];
        let needed = match writes.iter().any(|right| request.access.contains(*right)) {
            true => Access::BIND | Access::LOCAL_WRITE,
            false => Access::BIND,
        };
        if !region.access.contains(needed) {
            return Err(AccessError::Rights);
        }
        let position = range.position(request.start, request.length)?;
        Ok(MwBinding {
            region: request.region.index(),
            generation,
            qp: accessor.qp.filter(|_| request.kind == MwType::Type2),
            range: MrRange {
                start: if request.zero_based { 0 } else { request.start },
                length: request.length,
                pages: range.pages.after(position),
            },
        })
    }

    /// Returns the range that an MW gives access to, if its MR still exists and the `accessor` may
    /// use it.
    pub(super) fn window_range<'r>(
        &self,
        bound: &'r MwBinding,
        accessor: Accessor,
    ) -> Option<&'r MrRange> {
        let alive = matches!(
            self.table.get(bound.region)?.kind,
            MrKind::Normal { generation, .. } if generation == bound.generation
        );
        (alive && bound.admits(accessor)).then_some(&bound.range)
    }
}
