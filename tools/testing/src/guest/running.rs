// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running the engine on simulated time, and inspecting it.

use std::time::Duration;

use ferrule_control::Scenario;
use ferrule_control::status::Status;
use ferrule_engine::Engine;
use ferrule_fabric::FrameQueue;

use super::{Guest, mac};

/// An engine and its simulated time.
pub(super) struct Simulation {
    pub(super) engine: Engine,
    pub(super) now: Duration,
}

impl Guest {
    /// Runs one round of the engine. No simulated time passes.
    pub fn run_round(&self) {
        let Simulation { engine, now } = &mut *self.simulation.borrow_mut();
        engine.run_round(*now);
    }

    /// Runs the engine until it has no more work. No simulated time passes.
    pub fn run_until_idle(&self) {
        self.run_for(Duration::ZERO);
        self.run_round();
    }

    /// Runs the engine for `span` of simulated time. Panics if that takes 100,000 rounds.
    pub fn run_for(&self, span: Duration) {
        let Simulation { engine, now } = &mut *self.simulation.borrow_mut();
        let end = *now + span;
        for _ in 0..100_000 {
            let Some(next) = engine.deadline().filter(|next| *next <= end) else {
                *now = end;
                return;
            };
            *now = next.max(*now);
            engine.run_round(*now);
        }
        panic!("the engine never becomes idle");
    }

    /// Runs [`Engine::step`] once, without letting it sleep, and then sets the simulated time from
    /// the switch's clock.
    pub fn step(&self) {
        let (handle, inbox) = ferrule_engine::channel();
        handle.wake();
        assert!(self.with_engine(|engine| engine.step(&inbox)));
    }

    /// Lends the engine to `run`, which may run it on the switch's clock, and then sets the simulated
    /// time from that clock.
    pub fn with_engine<T>(&self, run: impl FnOnce(&mut Engine) -> T) -> T {
        let Simulation { engine, now } = &mut *self.simulation.borrow_mut();
        let result = run(engine);
        *now = self.switch.clock.advance();
        result
    }

    /// Removes and returns every frame that is queued for a switch port.
    pub fn queued_frames(&self, port: usize) -> Vec<Vec<u8>> {
        // Queue one more frame, so that `next_batch` cannot block.
        let other = usize::from(port != 1);
        self.switch.receive(other, &[0xff; 14], self.now());
        let mut batch = FrameQueue::default();
        assert!(self.switch.next_batch(port, &mut batch));
        let frames = batch.frames().filter(|frame| frame.len() > 14);
        frames.map(|frame| frame.to_vec()).collect()
    }

    /// Ends doorbell suppression for all send queues, as the engine does before it sleeps.
    pub fn stop_polling(&self) {
        self.simulation.borrow_mut().engine.stop_polling();
    }

    /// Returns the simulated time.
    pub fn now(&self) -> Duration {
        self.simulation.borrow().now
    }

    /// Returns the engine's [deadline](Engine::deadline).
    pub fn deadline(&self) -> Option<Duration> {
        self.simulation.borrow().engine.deadline()
    }

    /// Returns whether the engine has no work and no running timer.
    pub fn engine_is_idle(&self) -> bool {
        self.deadline().is_none()
    }

    /// Returns the engine's [report](Engine::report).
    pub fn report(&self) -> String {
        self.simulation.borrow().engine.report()
    }

    /// Returns the engine's [status](Engine::status).
    pub fn status(&self) -> Status {
        self.simulation.borrow().engine.status(self.now())
    }

    /// Applies an action that is spelled as on a command line. This does not run the engine.
    pub fn try_order(&self, line: &str) -> Result<(), String> {
        let scenario = Scenario::parse("order".into(), format!("0 {line}").as_bytes())?;
        let Simulation { engine, now } = &mut *self.simulation.borrow_mut();
        (scenario.timeline()).try_for_each(|(_, action)| engine.apply(action, *now))
    }

    /// Applies an action that is spelled as on a command line, and panics if it is refused.
    pub fn order(&self, line: &str) {
        assert_eq!(self.try_order(line), Ok(()), "{line}");
    }

    /// Plays a scenario on simulated time, up to its last action.
    pub fn play(&self, scenario: &Scenario) {
        let start = self.now();
        for (time, action) in scenario.timeline() {
            self.run_for((start + time).saturating_sub(self.now()));
            let Simulation { engine, now } = &mut *self.simulation.borrow_mut();
            assert_eq!(engine.apply(action, *now), Ok(()));
        }
    }

    /// Returns the number of DMA faults that the guest's device has had.
    pub fn dma_faults(&self) -> u64 {
        let report = self.report();
        let (_, section) = report
            .split_once(&format!("port {}:", mac(self.port)))
            .unwrap();
        let mut lines = section
            .lines()
            .skip(1)
            .map_while(|line| line.strip_prefix("  "));
        let count = lines.find_map(|line| line.strip_prefix("dma_faults: "));
        count.map_or(0, |count| count.parse().unwrap())
    }
}
