// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work that runs whenever something may have changed, and never after its owner has gone.
//!
//! A source of events, such as a socket or an interrupt handler, holds only a [`Waker`], through
//! which no driver state can be reached. The [`Job`] runs later, in process context, and looks for
//! itself. Dropping its [`Task`] waits for a run in progress, and makes every waker do nothing.
//! Each task belongs to a device, whose removal waits for it.

mod scope;

pub use scope::{
    Scope, //
    ScopeRef,
    ScopeRefcount,
};

use crate::{
    bindings,
    sync::MaySleep, //
};
use kernel::{
    container_of,
    prelude::*,
    static_lock_class,
    sync::{
        Arc,
        LockClassKey,
        SetOnce, //
    },
    time::{
        msecs_to_jiffies,
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    },
    types::Opaque, //
};

/// A time at which a job has something to do.
#[derive(Clone, Copy)]
pub struct Deadline(Instant<Monotonic>);

impl Deadline {
    /// The time that is `delay` from now.
    pub fn after(delay: Delta) -> Self {
        Self(Instant::now() + delay)
    }

    /// Whether the time has come.
    pub fn has_passed(self) -> bool {
        !self.0.elapsed().is_negative()
    }

    fn remaining(self) -> Msecs {
        let remaining = (self.0 - Instant::now()).as_millis_ceil();
        remaining.max(0).try_into().unwrap_or(Msecs::MAX)
    }
}

/// A state machine that a task drives.
pub trait Job: Send + Sync {
    /// Does all that can be done now, and says when to run again if nothing wakes it first.
    ///
    /// Runs never overlap, and one may come for no reason.
    fn run(&self, waker: &Waker, sleep: &MaySleep) -> Option<Deadline>;
}

/// A [`Job`] of any lifetime.
struct JobPtr(*const dyn Job);

// SAFETY: It stands for a shared reference to a `Job`, which is `Sync`.
unsafe impl Send for JobPtr {}

// SAFETY: As for `Send`.
unsafe impl Sync for JobPtr {}

/// # Invariants
///
/// `work` is initialised, and runs [`Self::callback`]. Until it is disabled and idle, a [`Runner`]
/// holds a count on this value and the target, if there is one, is valid.
#[pin_data]
struct Work {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    job: SetOnce<JobPtr>,
    scope: ScopeRefcount,
}

// SAFETY: A work item is not tied to a thread.
unsafe impl Send for Work {}

// SAFETY: The workqueue's functions may be called on one item from several threads.
unsafe impl Sync for Work {}

impl Work {
    /// # Safety
    ///
    /// Only for the workqueue to call, on a `Work`'s item.
    unsafe extern "C" fn callback(work: *mut bindings::work_struct) {
        // SAFETY: `work` is the item in a `Work`, which is in an `Arc` that the runner keeps
        // until this call has ended.
        let inner: Arc<Self> = unsafe {
            let work = container_of!(work, bindings::delayed_work, work);
            let inner = container_of!(Opaque::cast_from(work), Self, work);
            kernel::sync::ArcBorrow::from_raw(inner).into()
        };
        let waker = Waker(inner);
        let Some(JobPtr(job)) = waker.0.job.as_ref() else {
            return;
        };
        // SAFETY: The item is not idle, so the target is valid.
        let Some(deadline) = unsafe { &**job }.run(&waker, &MaySleep::claim()) else {
            return;
        };
        // This does nothing if the item is pending, so it never puts off a wake-up.
        // SAFETY: The item is initialised.
        unsafe {
            bindings::queue_unbound_work(waker.0.work.get(), msecs_to_jiffies(deadline.remaining()))
        };
    }
}

/// The means to have a job run. It may outlive the job.
#[derive(Clone)]
pub struct Waker(Arc<Work>);

impl Waker {
    /// Has the job run soon, if it still exists. It may be called from an interrupt.
    pub fn wake(&self) {
        // SAFETY: The item is initialised. It is queued only if it has not been disabled, in which
        // case the runner still keeps it.
        unsafe { bindings::queue_unbound_work_now(self.0.work.get()) }
    }

    /// The roll of the job's device.
    pub fn scope(&self) -> &ScopeRefcount {
        &self.0.scope
    }
}

/// The owner of a work item. Dropping it sleeps.
pub struct Runner {
    waker: Waker,
    _scope: ScopeRef,
}

impl Runner {
    /// A runner with no job yet. A job may wait only for jobs of another lockdep `class`.
    pub fn new(scope: &ScopeRefcount, class: Pin<&'static LockClassKey>) -> Result<Self> {
        // INVARIANT: This initialises the item, there is no target, and the count is the runner's.
        let inner = pin_init!(Work {
            work <- Opaque::ffi_init(|work: *mut bindings::delayed_work| {
                // SAFETY: `work` is valid for writes, and pinned. The key is static.
                unsafe { bindings::init_delayed_work(work, Some(Work::callback), class.as_ptr()) }
            }),
            job: SetOnce::new(),
            scope: scope.clone(),
        });
        Ok(Self {
            _scope: scope.get()?,
            waker: Waker(Arc::pin_init(inner, GFP_KERNEL)?),
        })
    }

    /// Returns the waker of the work item.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Starts to run `job`.
    ///
    /// # Safety
    ///
    /// `job`, and all that it borrows, must stay valid until the runner has been dropped.
    pub unsafe fn start<'a>(&self, job: &(dyn Job + 'a)) {
        // SAFETY: The types differ only in a lifetime, for which the caller answers.
        let job = unsafe { core::mem::transmute::<*const (dyn Job + 'a), *const dyn Job>(job) };
        // INVARIANT: The caller keeps it valid.
        self.waker().0.job.populate(JobPtr(job));
        self.waker().wake();
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // SAFETY: The item is initialised.
        // INVARIANT: It is now disabled and idle for good.
        unsafe { bindings::disable_delayed_work_sync(self.waker().0.work.get()) };
    }
}

/// A running job, to which it dereferences.
///
/// Dropping it waits for the job, so the job itself must not do that.
pub struct Task<J> {
    /// First, so that it stops before the job is dropped.
    runner: Runner,
    job: Pin<KBox<J>>,
}

impl<J: Job + 'static> Task<J> {
    /// Starts the job that `init` gives for its waker. The first run comes by itself.
    ///
    /// It belongs to the same device as the job of `sibling`, and must be dropped by the time that
    /// device's provider is.
    pub fn new<I: PinInit<J, Error>>(
        sibling: &Waker,
        init: impl FnOnce(&Waker) -> Result<I>,
    ) -> Result<Self> {
        let runner = Runner::new(sibling.scope(), static_lock_class!())?;
        let job = KBox::pin_init(init(runner.waker())?, GFP_KERNEL)?;
        // SAFETY: The job borrows nothing.
        Ok(unsafe { Self::start(runner, job) })
    }
}

impl<J: Job> Task<J> {
    /// Starts `job` on a `runner` that has none.
    ///
    /// # Safety
    ///
    /// The result must be dropped before anything that the job borrows.
    pub unsafe fn start(runner: Runner, job: Pin<KBox<J>>) -> Self {
        let task = Self { runner, job };
        // SAFETY: The job does not move, and is dropped only after the runner. The caller answers
        // for what it borrows.
        unsafe { task.runner.start(&*task.job) };
        task
    }

    /// Has the job run soon.
    pub fn wake(&self) {
        self.runner.waker().wake();
    }
}

impl<J> core::ops::Deref for Task<J> {
    type Target = J;

    fn deref(&self) -> &J {
        &self.job
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(kernel_ext_task)]
mod tests {
    use super::*;
    use crate::sync::TimedCompletion;
    use kernel::{
        sync::atomic::{
            Atomic,
            Relaxed, //
        },
        time::delay::fsleep, //
    };

    const TIMEOUT_MS: Msecs = 60_000;

    #[pin_data]
    struct Runs {
        begun: Atomic<u32>,
        ended: Atomic<u32>,
        #[pin]
        running: TimedCompletion,
    }

    /// Each run takes a while, and the first asks for a second.
    struct Slow(Arc<Runs>);

    impl Job for Slow {
        fn run(&self, _: &Waker, _: &MaySleep) -> Option<Deadline> {
            let earlier = self.0.begun.fetch_add(1, Relaxed);
            self.0.running.complete();
            fsleep(Delta::from_millis(10));
            self.0.ended.add(1, Relaxed);
            (earlier == 0).then(|| Deadline::after(Delta::from_millis(1)))
        }
    }

    #[test]
    fn a_job_runs_when_asked_and_never_after_its_task() -> Result {
        let runs = pin_init!(Runs {
            begun: Atomic::new(0),
            ended: Atomic::new(0),
            running <- TimedCompletion::new(),
        });
        let runs: Arc<Runs> = Arc::pin_init(runs, GFP_KERNEL)?;
        let begins = || runs.running.wait_timeout(TIMEOUT_MS, &MaySleep::claim());
        // SAFETY: The scope is dropped before the test returns.
        let scope = unsafe { Scope::new() }?;
        let sibling = Runner::new(scope.refcount(), static_lock_class!())?;
        let task = Task::new(sibling.waker(), |_| Ok(Ok(Slow(runs.clone()))))?;
        let waker = task.runner.waker().clone();
        assert!(begins() && begins());
        waker.wake();
        assert!(begins());

        drop(task);
        assert_eq!(runs.ended.load(Relaxed), 3);
        waker.wake();
        assert!(!runs.running.wait_timeout(10, &MaySleep::claim()));
        assert_eq!(runs.begun.load(Relaxed), 3);
        Ok(())
    }
}
