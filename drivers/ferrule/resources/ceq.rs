// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creating the completion event queues (CEQs) in the adapter.

use crate::{
    prelude::*,
    resources::{
        adapter::Adapter,
        hw_object::HwObject, //
    }, //
};
use ferrule_hw::{
    cmd,
    Eqn, //
};

/// The CEQs that exist in the adapter. [`Adapter`] owns their rings, and frees them after a reset.
pub(super) type Ceqs<'a> = KVec<HwObject<'a, cmd::DestroyEq, ()>>;

/// Creates the CEQ of each completion vector.
pub(super) fn create_ceqs<'a>(adapter: &Arc<Adapter<'a>>, sleep: &MaySleep) -> Result<Ceqs<'a>> {
    let mut ceqs = KVec::with_capacity(adapter.eqs.ceqs.len(), GFP_KERNEL)?;
    for (vector, eq) in (1..=u8::MAX).zip(&adapter.eqs.ceqs) {
        let (eqn, kind) = (Eqn(vector.into()), cmd::EqKind::Completion);
        let create = cmd::CreateEq {
            ring: eq.ring.address(),
            vector,
            eqn,
            depth: eq.ring.depth(),
            kind,
            record: eq.ring.record_address(),
        };
        let destroy = cmd::DestroyEq { vector, eqn, kind };
        let ceq = HwObject::create(adapter, create, destroy, (), sleep)?;
        ceqs.push(ceq, GFP_KERNEL)?;
    }
    Ok(ceqs)
}
