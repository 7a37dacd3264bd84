// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Interrupt vectors and handlers that are released when their value is dropped.
//!
//! In Linux 7.2 both last until the device is unbound, and a handler cannot borrow. A driver that
//! probes again after a function-level reset cannot use them.

use core::{
    marker::{
        PhantomData,
        PhantomPinned, //
    },
    ptr, //
};
use kernel::{
    bindings,
    device::Bound,
    error::to_result,
    irq::IrqReturn,
    pci::{
        Device,
        IrqTypes, //
    },
    prelude::*, //
};

fn as_raw(pdev: &Device<Bound>) -> *mut bindings::pci_dev {
    // `pci::Device` is a transparent wrapper around an `Opaque<pci_dev>`.
    ptr::from_ref(pdev).cast_mut().cast()
}

/// A wrapper whose `alloc_irq_vectors` is called instead of the inherent method of [`Device`].
pub struct IrqVectorAllocator<'a>(pub &'a Device<Bound>);

impl<'a> IrqVectorAllocator<'a> {
    /// Allocates from `min` to `max` MSI-X vectors. The requested interrupt types are ignored.
    pub fn alloc_irq_vectors(
        self,
        min: u32,
        max: u32,
        _: IrqTypes,
    ) -> Result<IrqVectorRegistration<'a>> {
        let (pdev, kind) = (self.0, bindings::PCI_IRQ_MSIX);
        // SAFETY: The device is valid, and bound to the caller.
        let count = unsafe { bindings::pci_alloc_irq_vectors(as_raw(pdev), min, max, kind) };
        to_result(count)?;
        // INVARIANT: The call succeeded.
        Ok(IrqVectorRegistration {
            pdev,
            count: count as usize,
        })
    }
}

/// The allocated interrupt vectors of a PCI device.
///
/// # Invariants
///
/// `pdev` has `count` vectors, which only this value frees.
pub struct IrqVectorRegistration<'a> {
    pdev: &'a Device<Bound>,
    count: usize,
}

impl IrqVectorRegistration<'_> {
    /// Returns the number of vectors, which is at least one.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Returns the vector at `index`.
    ///
    /// Corresponds to the C `pci_irq_vector`.
    pub fn index(&self, index: usize) -> Result<IrqVector<'_>> {
        // SAFETY: The device is valid. The call checks the index.
        let irq = unsafe { bindings::pci_irq_vector(as_raw(self.pdev), index.try_into()?) };
        to_result(irq)?;
        // INVARIANT: The vectors are borrowed for as long as the result lives.
        Ok(IrqVector(IrqRequest(irq as u32, PhantomData)))
    }
}

impl Drop for IrqVectorRegistration<'_> {
    fn drop(&mut self) {
        // SAFETY: This value owns the vectors, and no handler borrows one any more.
        unsafe { bindings::pci_free_irq_vectors(as_raw(self.pdev)) }
    }
}

/// One of a PCI device's interrupt vectors.
pub struct IrqVector<'a>(IrqRequest<'a>);

impl<'a> From<IrqVector<'a>> for IrqRequest<'a> {
    fn from(vector: IrqVector<'a>) -> Self {
        vector.0
    }
}

/// An interrupt that a handler can be registered for.
///
/// # Invariants
///
/// The number belongs to a vector that stays allocated for `'a`.
pub struct IrqRequest<'a>(u32, PhantomData<&'a ()>);

impl IrqRequest<'_> {
    /// Returns the Linux IRQ number.
    pub fn irq(&self) -> u32 {
        self.0
    }
}

/// The flags of `request_irq`.
pub struct Flags(usize);

impl Flags {
    /// Keeps the trigger type that is already configured.
    pub const TRIGGER_NONE: Self = Self(bindings::IRQF_TRIGGER_NONE as usize);
}

/// An interrupt handler.
pub trait Handler: Sync {
    /// Handles an interrupt, in hard interrupt context.
    fn handle(&self) -> IrqReturn;
}

/// A registered interrupt handler. Dropping it calls `free_irq`.
///
/// # Invariants
///
/// `handler` is registered for `request`, with its own address as the cookie.
#[pin_data(PinnedDrop)]
pub struct Registration<'a, T: Handler> {
    request: IrqRequest<'a>,
    #[pin]
    handler: T,
    #[pin]
    _pin: PhantomPinned,
}

impl<'a, T: Handler + 'a> Registration<'a, T> {
    /// Registers `handler`.
    ///
    /// # Safety
    ///
    /// The result must not be leaked.
    pub unsafe fn new(
        request: IrqRequest<'a>,
        flags: Flags,
        name: &'static CStr,
        handler: impl PinInit<T, Error> + 'a,
    ) -> impl PinInit<Self, Error> + 'a {
        let irq = request.irq();
        try_pin_init!(&this in Self {
            request,
            handler <- handler,
            _pin: PhantomPinned,
            // INVARIANT: Nothing can fail after `request_irq` has succeeded.
            _: {
                // SAFETY: The handler is initialised and pinned, and `drop` unregisters it.
                to_result(unsafe {
                    let (cookie, name) = (&raw mut (*this.as_ptr()).handler, name.as_char_ptr());
                    bindings::request_irq(irq, Some(Self::handle), flags.0, name, cookie.cast())
                })?;
            },
        })
    }

    /// # Safety
    ///
    /// `cookie` must be the handler of a registration.
    unsafe extern "C" fn handle(_: c_int, cookie: *mut c_void) -> c_uint {
        // SAFETY: The handler is dropped only after `free_irq` has waited for this call.
        unsafe { &*cookie.cast::<T>() }.handle() as c_uint
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for Registration<'_, T> {
    fn drop(self: Pin<&mut Self>) {
        let cookie = ptr::from_ref(&self.handler).cast_mut().cast();
        // SAFETY: The handler is registered under that cookie, by the type invariant.
        unsafe { bindings::free_irq(self.request.irq(), cookie) };
    }
}
