// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The assembler, which lays a program's work requests out in pages.

use std::collections::VecDeque;

use crate::group::Group;
use crate::limits::{MAX_WORK_REQUESTS, TooLarge};
use crate::place::{Area, Place, Segment};
use crate::request::{WorkRequest, Wqe};
use crate::{RING_DEPTH, WQE_SIZE};

/// The number of WQEs in a page, not counting the last, which loads the next page.
const WQES_BEFORE_LOAD: usize = RING_DEPTH as usize - 1;

/// A label, a group of work requests, or an unconditional jump, as the builder emits them.
#[derive(Debug)]
pub(crate) enum Item {
    Label(usize),
    Group(Group),
    Jump(usize),
}

/// A chain of work requests that serves a connection. `Display` prints its listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// The pages, each of [`RING_DEPTH`] WQEs. Execution starts at page 0.
    pub(crate) pages: Vec<Vec<Wqe>>,
    pub(crate) request_size: u32,
    pub(crate) data_size: u32,
}

impl Program {
    /// Returns the maximum size in bytes of a client's request.
    pub fn request_size(&self) -> u32 {
        self.request_size
    }
}

/// The control-flow graph of a program.
struct Graph {
    items: Vec<Item>,
    /// For each label, the index of the first group that runs after it. If the label leads into a
    /// cycle of jumps, this is the index of an item in that cycle.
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
        // Each item's destination is memoised, so that resolving all labels takes linear time.
        let mut destinations: Vec<Option<usize>> = vec![None; items.len()];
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
                let end = destinations[index].unwrap_or(index);
                for visited in path {
                    destinations[visited] = Some(end);
                }
                end
            })
            .collect();
        Self { items, targets }
    }

    /// Returns the index of the item that runs after item `index` if no branch is taken.
    fn after(&self, index: usize) -> usize {
        match self.items[index] {
            Item::Label(_) | Item::Jump(_) => index,
            Item::Group(_) => match self.items[index + 1] {
                Item::Label(label) | Item::Jump(label) => self.targets[label],
                Item::Group(_) => index + 1,
            },
        }
    }

    /// Returns the index of the item to which item `index` branches, if it ends in a branch.
    fn branch(&self, index: usize) -> Option<usize> {
        match &self.items[index] {
            Item::Group(group) => match group.wqes.back()?.request {
                WorkRequest::Jump(label) => Some(self.targets[label]),
                _ => None,
            },
            Item::Label(_) | Item::Jump(_) => None,
        }
    }
}

/// The worklist of pages, which assigns a page number to each item that must start a page.
struct PageWorklist {
    /// For each item, the number of the page that starts with it, if there is one.
    numbers: Vec<Option<usize>>,
    /// The first item of each page that has a number but has not been filled yet.
    waiting: VecDeque<usize>,
    count: usize,
}

impl PageWorklist {
    /// Returns the number of the page that starts with item `index`, and queues that page if it is
    /// new.
    fn starting_at(&mut self, index: usize) -> usize {
        *self.numbers[index].get_or_insert_with(|| {
            self.waiting.push_back(index);
            self.count += 1;
            self.count - 1
        })
    }
}

/// Lays `items` out in pages. The last item must be a jump.
///
/// A page follows the path on which no branch is taken until it is full, even through labels and
/// jumps. Code that is reached in several ways is therefore duplicated, and only a taken branch
/// wastes WQEs.
pub(crate) fn assemble(
    items: Vec<Item>,
    labels: usize,
    request_size: u32,
    data_size: u32,
) -> Result<Program, TooLarge> {
    let graph = Graph::new(items, labels);
    let start = graph.targets[0];
    let mut worklist = PageWorklist {
        numbers: vec![None; graph.items.len()],
        waiting: VecDeque::new(),
        count: 0,
    };
    worklist.starting_at(start);
    let mut pages = Vec::new();
    while let Some(mut index) = worklist.waiting.pop_front() {
        if worklist.count * RING_DEPTH as usize > MAX_WORK_REQUESTS {
            return Err(TooLarge::WorkRequests);
        }
        let mut page = Vec::new();
        while let Item::Group(group) = &graph.items[index] {
            // The WAIT for a request always starts a page, so that a short program handles the
            // request without loading another page.
            if page.len() + group.wqes.len() > WQES_BEFORE_LOAD
                || (index == start && !page.is_empty())
            {
                break;
            }
            let target = graph.branch(index).map(|index| worklist.starting_at(index));
            append(&mut page, group, target);
            index = graph.after(index);
        }
        page.resize(WQES_BEFORE_LOAD, WorkRequest::Noop.into());
        page.push(WorkRequest::LoadPage(worklist.starting_at(index)).into());
        pages.push(page);
    }
    Ok(Program {
        pages,
        request_size,
        data_size,
    })
}

/// Appends `group` to `page`, and resolves its references to WQEs. If the group ends in a branch,
/// `target` is the page to which it branches.
fn append(page: &mut Vec<Wqe>, group: &Group, target: Option<usize>) {
    let last = (page.len() + group.wqes.len() - 1) as u64;
    for mut wqe in group.wqes.iter().cloned() {
        for place in wqe.request.places() {
            if let Area::Wqe(back) = place.area {
                let wqe_offset = (last - u64::from(back)) * u64::from(WQE_SIZE);
                *place = Place::of(Segment::Ring, wqe_offset + place.offset, place.size);
            }
        }
        if let (WorkRequest::Jump(number), Some(target)) = (&mut wqe.request, target) {
            *number = target;
        }
        page.push(wqe);
    }
}
