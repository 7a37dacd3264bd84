// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Jumps, and the conditionals and loops that are made of them.

use super::{Builder, Condition};
use crate::assemble::Item;

/// A point in a program. One that is never bound is at its start, before the wait for a request.
#[derive(Clone, Copy, Debug)]
pub struct Label(pub(super) usize);

/// A loop, for its body to leave.
#[derive(Clone, Copy, Debug)]
pub struct Loop {
    pub(crate) next_round: Label,
    pub(crate) end: Label,
}

impl Builder {
    /// A new label.
    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    /// Puts `label` here.
    pub fn bind(&mut self, label: Label) {
        self.items.push(Item::Label(label.0));
    }

    /// Goes on at `target`.
    pub fn jump(&mut self, target: Label) {
        self.items.push(Item::Jump(target.0));
    }

    /// Runs `body` if `condition` holds.
    pub fn if_then(&mut self, condition: Condition, body: impl FnOnce(&mut Self)) {
        self.if_else(condition, body, |_| {});
    }

    /// Runs `body` if `condition` holds, and `otherwise` if not.
    pub fn if_else(
        &mut self,
        condition: Condition,
        body: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let (other, end) = (self.label(), self.label());
        self.branch(!condition, other);
        self.scope(body);
        self.jump(end);
        self.bind(other);
        self.scope(otherwise);
        self.bind(end);
    }

    /// Runs `body` for as long as what `test` computes holds, which may be for ever.
    pub fn while_loop(
        &mut self,
        test: impl FnOnce(&mut Self) -> Condition,
        body: impl FnOnce(&mut Self, Loop),
    ) {
        let (next_round, end) = (self.label(), self.label());
        self.bind(next_round);
        self.round(test, body, Loop { next_round, end });
        self.jump(next_round);
        self.bind(end);
    }

    /// Does the same at most `rounds` times. The rounds are unrolled, so none needs a counter.
    pub fn bounded_while(
        &mut self,
        rounds: u32,
        mut test: impl FnMut(&mut Self) -> Condition,
        mut body: impl FnMut(&mut Self, Loop),
    ) {
        let end = self.label();
        for _ in 0..rounds {
            // Even a round with no request must use up the limit.
            self.requests += 1;
            if self.check_limits().is_err() {
                break;
            }
            let next_round = self.label();
            self.round(&mut test, &mut body, Loop { next_round, end });
            self.bind(next_round);
        }
        self.bind(end);
    }

    fn round(
        &mut self,
        test: impl FnOnce(&mut Self) -> Condition,
        body: impl FnOnce(&mut Self, Loop),
        of: Loop,
    ) {
        self.scope(|builder| {
            let condition = test(builder);
            builder.branch(!condition, of.end);
            body(builder, of);
        });
    }

    /// Leaves a loop.
    pub fn break_from(&mut self, of: Loop) {
        self.jump(of.end);
    }

    /// Ends a loop's round.
    pub fn continue_with(&mut self, of: Loop) {
        self.jump(of.next_round);
    }
}
