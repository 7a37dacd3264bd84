// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What safe code must not be able to do. `tools/lab/scripts/compile-fail` checks it.
//!
//! The file must compile as it is. With `--cfg misuse`, each line that ends in an error's code must
//! cause that error, and no other line any.

#![no_std]
#![allow(unused)]
#![forbid(unsafe_code)]

use kernel::{
    device::Bound,
    pci,
    prelude::*, //
};
use kernel_ext::{
    sync::MaySleep,
    task, //
};
use rdma::{
    iw,
    mmap,
    pending,
    qp,
    umem::Umem,
    user,
    wc,
    wr,
    Device,
    Provider, //
};

fn is_send<T: Send>(_: T) {}

fn is_static<T: 'static>(_: T) {}

fn may_sleep_stays_on_its_thread(sleep: &MaySleep, waker: task::Waker) {
    is_send(waker);
    #[cfg(misuse)]
    is_send(sleep); // E0277
    #[cfg(misuse)]
    is_send(MaySleep::check()); // E0277
}

fn a_command_stays_on_its_thread<T: Provider>(user: &user::User<'_, T>) {
    is_send(user.context);
    #[cfg(misuse)]
    is_send(user); // E0277
    #[cfg(misuse)]
    is_send(&user.data); // E0277
}

fn a_handle_does_not_outlive_its_device<T: Provider + 'static>(device: &Device<T>) {
    drop(device.qp(1));
    #[cfg(misuse)]
    is_static(device.qp(1)); // E0521
}

fn an_object_does_not_outlive_its_handle<T: Provider>(handle: qp::Handle<'_, T>) {
    let qp: &T::Qp = &handle;
    #[cfg(misuse)]
    drop(handle); // E0505
    is_send(qp);
}

fn an_object_is_only_shared<T: Provider>(mut handle: qp::Handle<'_, T>) {
    let _: &T::Qp = &handle;
    #[cfg(misuse)]
    let _: &mut T::Qp = &mut handle; // E0596
}

fn a_device_keeps_its_lifetime<'long: 'short, 'short, D: rdma::pci::Driver>(
    device: &'short Device<D::Provider<'long>>,
) {
    let _: &Device<D::Provider<'long>> = device;
    #[cfg(misuse)]
    let _: &Device<D::Provider<'short>> = device; // lifetime
}

fn pages_do_not_outlive_their_pinning(mut memory: Umem) -> Result {
    let pages = memory.pages(4096, 0)?;
    #[cfg(misuse)]
    drop(memory); // E0505
    pages.count();
    Ok(())
}

fn sges_do_not_outlive_the_post(requests: &mut wr::ReceiveRequests<'_>, tail: &mut pending::Tail) {
    let mut kept: &[wr::Sge] = &[];
    requests.post_each(tail, |buffers| {
        #[cfg(misuse)]
        (kept = buffers); // E0521
        Ok(0)
    });
}

fn wr_id_can_be_neither_read_nor_forged<T: Provider>(
    request: &wr::SendRequest<'_, T>,
    mut completion: wc::Completion,
) {
    completion.index = 1;
    #[cfg(misuse)]
    request.wr_id(); // E0599
    #[cfg(misuse)]
    (completion.wr_id = 1); // E0609
}

fn a_fifo_has_one_tail_and_one_head(tail: pending::Tail, head: pending::Head) {
    #[cfg(misuse)]
    drop(tail.clone()); // E0599
    #[cfg(misuse)]
    drop(head.clone()); // E0599
}

fn registers_are_mapped_only_while_bound(pdev: &pci::Device<Bound>, unbound: &pci::Device) {
    kernel_ext::pci::bar_page(pdev, 0, 0);
    #[cfg(misuse)]
    kernel_ext::pci::bar_page(unbound, 0, 0); // E0308
}

fn a_page_of_registers_is_not_kept(
    page: kernel_ext::pci::IoPage<'_>,
    mut mapper: mmap::Mapper<'_>,
) {
    mapper.insert(page);
    #[cfg(misuse)]
    is_static(page); // E0521
}

fn the_address_of_an_io_page_is_private(mut page: kernel_ext::pci::IoPage<'_>) {
    #[cfg(misuse)]
    page.address; // E0616
}

struct Borrower<'a>(&'a u8);

impl task::Job for Borrower<'_> {
    fn run(&self, _: &task::Waker, _: &MaySleep) -> Option<task::Deadline> {
        None
    }
}

fn a_task_that_can_be_leaked_borrows_nothing(waker: &task::Waker) {
    core::mem::forget(task::Task::new(waker, |_| Ok(Ok(Borrower(&0)))));
    let local = 0;
    #[cfg(misuse)]
    core::mem::forget(task::Task::new(waker, |_| Ok(Ok(Borrower(&local))))); // E0597
}

fn a_driver_has_no_registration_to_leak<T: Provider>() {
    #[cfg(misuse)]
    let _: rdma::registration::Registration<'_, T>; // E0603
}

fn a_driver_cannot_claim_the_identifier_of_siw() {
    let _ = rdma::DriverId::Erdma;
    #[cfg(misuse)]
    let _ = rdma::DriverId(18); // E0423
}

fn a_call_has_one_reply(call: iw::Connecting) {
    call.fail(ECONNREFUSED, &[]);
    #[cfg(misuse)]
    call.fail(ECONNREFUSED, &[]); // E0382
}

fn a_request_is_accepted_once(call: iw::Accept<'_>) {
    call.establish(iw::IrdOrd::default());
    #[cfg(misuse)]
    call.establish(iw::IrdOrd::default()); // E0382
}

fn a_request_is_accepted_during_the_call(call: iw::Accept<'_>) {
    is_static(call.request_id);
    #[cfg(misuse)]
    is_static(call); // E0521
}

fn a_connection_closes_once(connection: iw::Connection) {
    #[cfg(misuse)]
    drop(connection.clone()); // E0599
}

fn a_driver_cannot_create_a_scope_to_leak() {
    #[cfg(misuse)]
    core::mem::forget(task::Scope::new()); // E0133
}

fn a_device_needs_the_mandatory_traits<T: iw::Manager>() {
    #[cfg(misuse)]
    rdma::Verbs::<T>::iwarp(); // E0599
}

fn a_verb_needs_its_trait<T: Provider>(verbs: rdma::Verbs<T>)
where
    T::Context: rdma::context::Context<T>,
    T::Pd: rdma::pd::ProtectionDomain<T>,
    T::Mr: rdma::mr::MemoryRegion<T>,
    T::Cq: rdma::cq::CompletionQueue<T>,
    T::Qp: qp::QueuePair<T>,
{
    let verbs = verbs.with_dma_bufs();
    #[cfg(misuse)]
    verbs.with_windows(); // E0277
}
