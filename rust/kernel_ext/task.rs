// SPDX-License-Identifier: GPL-2.0 OR MIT

//! State machines that run on a workqueue, and that never run after their owner is dropped.
//!
//! An event source, such as a socket or an interrupt handler, holds only a [`Waker`], which gives
//! no access to driver state. Waking queues a work item, and the [`Job`] then polls its state in
//! process context. Dropping the [`Task`] waits for a run in progress and disables the work item.
//! Each task holds a reference to the [`Scope`] of a device, so the device's removal waits for it.
//!
//! The `kernel` crate's [`DelayedWork`](kernel::workqueue::DelayedWork) cannot be cancelled,
//! disabled or brought forward, and a queued item keeps its owner alive. It therefore cannot run a
//! job that borrows from a bound device.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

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

/// A point in monotonic time at which a job wants to run.
#[derive(Clone, Copy)]
pub struct Deadline(Instant<Monotonic>);

impl Deadline {
    /// Returns the deadline that is `delay` from now.
    pub fn after(delay: Delta) -> Self {
        Self(Instant::now() + delay)
    }

    /// Returns true if the deadline has been reached.
    pub fn has_passed(self) -> bool {
        !self.0.elapsed().is_negative()
    }

    fn remaining(self) -> Msecs {
        let remaining = (self.0 - Instant::now()).as_millis_ceil();
        remaining.max(0).try_into().unwrap_or(Msecs::MAX)
    }
}

/// A state machine that runs on the system's unbound workqueue.
pub trait Job: Send + Sync {
    /// Makes all the progress that is possible now, and returns when to run again if nothing wakes
    /// the job sooner.
    ///
    /// Runs of one job never overlap. Spurious runs are possible.
    fn run(&self, waker: &Waker, sleep: &MaySleep) -> Option<Deadline>;
}

/// A pointer to a [`Job`], with its lifetime erased.
struct JobPtr(*const dyn Job);

// SAFETY: The pointer is used only as a shared reference to a `Job`, which is `Sync`.
unsafe impl Send for JobPtr {}

// SAFETY: The pointer is used only as a shared reference to a `Job`, which is `Sync`.
unsafe impl Sync for JobPtr {}

/// The work item of a job, shared by its [`Runner`] and its [`Waker`]s.
///
/// # Invariants
///
/// `work` is initialised, and runs [`Self::callback`]. Until it is disabled and idle, a [`Runner`]
/// holds a reference to this value, and `job` is valid if it is set.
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
    /// Must only be called by the workqueue, on a `Work`'s item.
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
        // SAFETY: The work item is running, so the job is valid by the type invariant.
        let Some(deadline) = unsafe { &**job }.run(&waker, &MaySleep::check()) else {
            return;
        };
        // Queueing does nothing if the item is already pending, so it never delays a wake-up.
        // SAFETY: The item is initialised.
        unsafe {
            bindings::queue_unbound_work(waker.0.work.get(), msecs_to_jiffies(deadline.remaining()))
        };
    }
}

/// A handle that schedules a [`Job`]. It may outlive the job, and then has no effect.
#[derive(Clone)]
pub struct Waker(Arc<Work>);

impl Waker {
    /// Schedules the job to run as soon as possible. It may be called from an interrupt.
    ///
    /// Corresponds to the C `mod_delayed_work`.
    pub fn wake(&self) {
        // SAFETY: The item is initialised. The workqueue accepts it only if it is not disabled, and
        // until then the runner keeps it alive.
        unsafe { bindings::queue_unbound_work_now(self.0.work.get()) }
    }

    /// Returns the reference count of the scope that the job belongs to.
    pub fn scope(&self) -> &ScopeRefcount {
        &self.0.scope
    }
}

/// The owner of a work item, for a job that is stored elsewhere. Most code wants a [`Task`].
///
/// Dropping the runner disables the item and waits for it, and so sleeps.
///
/// Corresponds to the C `struct delayed_work`.
#[doc(alias = "delayed_work")]
pub struct Runner {
    waker: Waker,
    _scope: ScopeRef,
}

impl Runner {
    /// Creates a work item in `scope`, with no job yet.
    ///
    /// `class` is the item's lockdep class. A job may wait only for jobs of other classes.
    pub fn new(scope: &ScopeRefcount, class: Pin<&'static LockClassKey>) -> Result<Self> {
        // INVARIANT: The item is initialised here, no job is set, and the runner holds the `Arc`.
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

    /// Attaches `job` to the work item and schedules its first run.
    ///
    /// # Safety
    ///
    /// `job`, and all that it borrows, must stay valid until the runner has been dropped.
    pub unsafe fn start<'a>(&self, job: &(dyn Job + 'a)) {
        // SAFETY: The types differ only in a lifetime, and the caller keeps the job valid.
        let job = unsafe { core::mem::transmute::<*const (dyn Job + 'a), *const dyn Job>(job) };
        // INVARIANT: The caller keeps the job valid until the runner is dropped.
        self.waker().0.job.populate(JobPtr(job));
        self.waker().wake();
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // SAFETY: The item is initialised.
        // INVARIANT: The item is now idle, and is never enabled again.
        unsafe { bindings::disable_delayed_work_sync(self.waker().0.work.get()) };
    }
}

/// A [`Job`] together with the work item that runs it. It dereferences to the job.
///
/// Dropping a task waits for its job to finish running, so a job must not drop its own task.
///
/// # Examples
///
/// ```
/// use kernel_ext::{
///     sync::{MaySleep, TimedCompletion},
///     task::{Deadline, Job, Task, Waker},
/// };
///
/// #[pin_data]
/// struct Ping {
///     #[pin]
///     ran: TimedCompletion,
/// }
///
/// impl Job for Ping {
///     fn run(&self, _: &Waker, _: &MaySleep) -> Option<Deadline> {
///         self.ran.complete();
///         None
///     }
/// }
///
/// # use kernel_ext::task::{Runner, Scope};
/// # // SAFETY: The scope is dropped at the end of the example.
/// # let scope = unsafe { Scope::new() }?;
/// # let runner = Runner::new(scope.refcount(), kernel::static_lock_class!())?;
/// # let waker = runner.waker();
/// // `waker` belongs to any other job of the same device.
/// let task = Task::new(waker, |_| Ok(try_pin_init!(Ping { ran <- TimedCompletion::new() })))?;
/// assert!(task.ran.wait_timeout(60_000, &MaySleep::check()));
///
/// task.wake();
/// assert!(task.ran.wait_timeout(60_000, &MaySleep::check()));
/// # Ok::<(), Error>(())
/// ```
pub struct Task<J> {
    /// Declared before `job`, so that the work item stops before the job is dropped.
    runner: Runner,
    job: Pin<KBox<J>>,
}

impl<J: Job + 'static> Task<J> {
    /// Starts the job that `init` returns, and schedules its first run. `init` receives the job's
    /// waker.
    ///
    /// The task joins the [`Scope`] of `sibling`. It must be dropped no later than the driver's
    /// data for that device, or the device's removal waits for ever.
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
    /// Starts `job` on `runner`, which must not have a job yet.
    ///
    /// # Safety
    ///
    /// The result must be dropped before anything that the job borrows.
    pub unsafe fn start(runner: Runner, job: Pin<KBox<J>>) -> Self {
        let task = Self { runner, job };
        // SAFETY: The job does not move, and is dropped after the runner. The caller keeps what the
        // job borrows valid.
        unsafe { task.runner.start(&*task.job) };
        task
    }

    /// Schedules the job to run as soon as possible.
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

    /// A job that sleeps in each run, and whose first run returns a deadline.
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
        let begins = || runs.running.wait_timeout(TIMEOUT_MS, &MaySleep::check());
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
        assert!(!runs.running.wait_timeout(10, &MaySleep::check()));
        assert_eq!(runs.begun.load(Relaxed), 3);
        Ok(())
    }
}
