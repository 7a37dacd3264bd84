// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options of an ID.

use rustix::io::Errno;

use super::ConnectionManager;
use super::command::Caller;
use crate::abi::SetOption;
use crate::id::{QpType, State};

const RDMA_OPTION_ID: u32 = 0;

const TOS: u32 = 0;
const REUSEADDR: u32 = 1;
const AFONLY: u32 = 2;
const ACK_TIMEOUT: u32 = 3;

/// Reads the option's value, which must have `N` bytes.
fn value<const N: usize>(caller: &mut Caller, command: SetOption) -> Result<[u8; N], Errno> {
    if usize::try_from(command.optlen) != Ok(N) {
        return Err(Errno::INVAL);
    }
    let mut value = [0; N];
    caller.process.read(command.optval, &mut value)?;
    Ok(value)
}

impl ConnectionManager {
    pub(super) fn set_option(
        &mut self,
        caller: &mut Caller,
        command: SetOption,
    ) -> Result<(), Errno> {
        let id = self.ids.usable(caller.file, command.id)?;
        match (command.level, command.optname) {
            (RDMA_OPTION_ID, TOS) => [id.options.tos] = value(caller, command)?,
            (RDMA_OPTION_ID, REUSEADDR) => {
                id.options.reuseaddr = match (id.state, value(caller, command)? != [0; 4]) {
                    (State::Idle, reuseaddr) => reuseaddr,
                    (State::Listen { .. }, _) | (_, false) => return Err(Errno::INVAL),
                    (_, true) => true,
                };
                id.update_binding(command.id, &mut self.ports);
            }
            (RDMA_OPTION_ID, AFONLY) => {
                let afonly = value(caller, command)? != [0; 4];
                if !matches!(id.state, State::Idle | State::AddrBound) {
                    return Err(Errno::INVAL);
                }
                id.options.afonly = Some(afonly);
                id.update_binding(command.id, &mut self.ports);
            }
            (RDMA_OPTION_ID, ACK_TIMEOUT) => {
                let [timeout] = value(caller, command)?;
                if id.qp_type != QpType::Rc {
                    return Err(Errno::INVAL);
                }
                id.options.ack_timeout = Some(timeout);
            }
            _ => return Err(Errno::NOSYS),
        }
        Ok(())
    }
}
