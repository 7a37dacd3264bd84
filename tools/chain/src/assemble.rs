// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Laying a program's requests out in pages.

use std::collections::VecDeque;

use crate::builder::{MAX_WORK_REQUESTS, TooLarge};
use crate::group::Group;
use crate::place::{Area, Place, Segment};
use crate::request::{Request, Step};
use crate::{RING_DEPTH, WQE_SIZE};

/// The entries of a page before its load.
const ROOM: usize = RING_DEPTH as usize - 1;

/// A part of a program, in the order in which it was built.
#[derive(Debug)]
pub(crate) enum Item {
    Label(usize),
    Group(Group),
    Jump(usize),
}

/// A chain of work requests that serves a connection. It displays as its listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// Each is as long as the ring. The first is where it starts.
    pub(crate) pages: Vec<Vec<Step>>,
    pub(crate) request_size: u32,
    pub(crate) data_size: u32,
}

impl Program {
    /// The most bytes in a request.
    pub fn request_size(&self) -> u32 {
        self.request_size
    }

    /// Its work requests, NOOPs included.
    pub fn work_requests(&self) -> usize {
        self.pages.len() * RING_DEPTH as usize
    }
}

/// The items, and where control goes between them.
struct Graph {
    items: Vec<Item>,
    /// For each label, the first group that it leads to. Where jumps go round for ever, it is one
    /// of those.
    targets: Vec<usize>,
}

impl Graph {
    fn new(items: Vec<Item>, labels: usize) -> Self {
        let mut bound = vec![0; labels];
        for (index, item) in items.iter().enumerate() {
            if let Item::Label(label) = item {
                bound[*label] = index;
            }
        }
        // Each item is walked over once, and then knows where it leads.
        let mut leads: Vec<Option<usize>> = vec![None; items.len()];
        let mut seen = vec![false; items.len()];
        let targets = (bound.iter())
            .map(|&start| {
                let (mut index, mut path) = (start, Vec::new());
                while !std::mem::replace(&mut seen[index], true) {
                    path.push(index);
                    index = match items[index] {
                        Item::Label(_) => index + 1,
                        Item::Jump(label) => bound[label],
                        Item::Group(_) => break,
                    };
                }
                let end = leads[index].unwrap_or(index);
                path.into_iter().for_each(|step| leads[step] = Some(end));
                end
            })
            .collect();
        Self { items, targets }
    }

    /// Returns the item that runs after the one at `index`.
    fn after(&self, index: usize) -> usize {
        match self.items[index] {
            Item::Label(_) | Item::Jump(_) => index,
            Item::Group(_) => match self.items[index + 1] {
                Item::Label(label) | Item::Jump(label) => self.targets[label],
                Item::Group(_) => index + 1,
            },
        }
    }

    /// Returns where the item at `index` may branch to.
    fn branch(&self, index: usize) -> Option<usize> {
        match &self.items[index] {
            Item::Group(group) => match group.steps.back()?.request {
                Request::Jump(label) => Some(self.targets[label]),
                _ => None,
            },
            Item::Label(_) | Item::Jump(_) => None,
        }
    }
}

/// The pages that have been asked for.
struct Pages {
    /// For each item, the page that starts with it.
    numbers: Vec<Option<usize>>,
    /// The first items of those that are yet to be filled.
    waiting: VecDeque<usize>,
    count: usize,
}

impl Pages {
    fn starting_at(&mut self, index: usize) -> usize {
        *self.numbers[index].get_or_insert_with(|| {
            self.waiting.push_back(index);
            self.count += 1;
            self.count - 1
        })
    }
}

/// Makes the pages. The last of `items` is a jump.
///
/// A page follows the path on which no branch is taken until it is full, even through labels and
/// jumps. So code that is reached in several ways is repeated, and only a branch wastes entries.
pub(crate) fn assemble(
    items: Vec<Item>,
    labels: usize,
    request_size: u32,
    data_size: u32,
) -> Result<Program, TooLarge> {
    let graph = Graph::new(items, labels);
    let top = graph.targets[0];
    let mut wanted = Pages {
        numbers: vec![None; graph.items.len()],
        waiting: VecDeque::new(),
        count: 0,
    };
    wanted.starting_at(top);
    let mut pages = Vec::new();
    while let Some(mut index) = wanted.waiting.pop_front() {
        if wanted.count * RING_DEPTH as usize > MAX_WORK_REQUESTS {
            return Err(TooLarge::WorkRequests);
        }
        let mut page = Vec::new();
        while let Item::Group(group) = &graph.items[index] {
            // The wait for a request starts a page, so that the request has all of that.
            if page.len() + group.steps.len() > ROOM || (index == top && !page.is_empty()) {
                break;
            }
            let target = graph.branch(index).map(|index| wanted.starting_at(index));
            append(&mut page, group, target);
            index = graph.after(index);
        }
        page.resize(ROOM, Request::Noop.into());
        page.push(Request::Load(wanted.starting_at(index)).into());
        pages.push(page);
    }
    Ok(Program {
        pages,
        request_size,
        data_size,
    })
}

/// Adds `group` to `page`, with its branch leading to the page `target`.
fn append(page: &mut Vec<Step>, group: &Group, target: Option<usize>) {
    let last = (page.len() + group.steps.len() - 1) as u64;
    for mut step in group.steps.iter().cloned() {
        for place in step.request.places() {
            if let Area::Entry(back) = place.area {
                let entry = (last - u64::from(back)) * u64::from(WQE_SIZE);
                *place = Place::of(Segment::Ring, entry + place.offset, place.size);
            }
        }
        if let (Request::Jump(number), Some(target)) = (&mut step.request, target) {
            *number = target;
        }
        page.push(step);
    }
}
