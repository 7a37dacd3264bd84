// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The account that `--user` names.

use std::{fs::File, io::Read, path::Path};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

/// An account in a guest's system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) home: String,
}

/// Parses a user or group ID. The highest value means "unchanged" to the kernel.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// Returns the contents of a system's passwd(5), or nothing. No link leads out of `root`.
fn passwd(root: &Path) -> Option<String> {
    const MAX_SIZE: u64 = 16 << 20;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let root = File::open(root).ok()?;
    let file = openat2(
        root,
        "etc/passwd",
        flags,
        Mode::empty(),
        ResolveFlags::IN_ROOT,
    )
    .ok()?;
    let mut bytes = Vec::new();
    File::from(file)
        .take(MAX_SIZE)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

impl User {
    pub(crate) fn root() -> Self {
        let (name, home) = ("root".into(), "/root".into());
        Self {
            name,
            uid: 0,
            gid: 0,
            home,
        }
    }

    /// Finds `NAME[:GID]` or `UID[:GID]` in the system at `root`. A UID needs no entry.
    pub(crate) fn find(text: &str, root: &Path) -> Result<Self, String> {
        Self::resolve(text, &passwd(root).unwrap_or_default())
    }

    fn resolve(text: &str, passwd: &str) -> Result<Self, String> {
        let (who, group) = text
            .split_once(':')
            .map_or((text, None), |(a, b)| (a, Some(b)));
        let entry = |line: &str| match Vec::from_iter(line.split(':'))[..] {
            [name, _, uid, gid, _, home, ..] if name == who || uid == who => Some(Self {
                name: name.into(),
                uid: id(uid)?,
                gid: id(gid)?,
                home: home.into(),
            }),
            _ => None,
        };
        let unlisted = id(who).map(|uid| Self {
            name: who.into(),
            uid,
            gid: uid,
            home: "/tmp".into(),
        });
        let mut user = (passwd.lines().find_map(entry).or(unlisted))
            .ok_or_else(|| format!("--user: the guests have no user '{who}'; give a number"))?;
        if let Some(group) = group {
            user.gid = id(group).ok_or_else(|| format!("--user: '{group}' is not a group ID"))?;
        }
        Ok(user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_needs_an_entry_and_a_number_does_not() {
        let resolve = |text| {
            let user = User::resolve(text, "bad\nann:x:7:8:Ann:/home/ann:/bin/sh\n");
            user.map(|user| (user.name, user.uid, user.gid, user.home))
        };
        let ann = |gid| Ok(("ann".into(), 7, gid, "/home/ann".into()));
        assert_eq!(
            [resolve("ann"), resolve("7"), resolve("ann:9")],
            [ann(8), ann(8), ann(9)]
        );
        assert_eq!(resolve("50"), Ok(("50".into(), 50, 50, "/tmp".into())));
        for wrong in ["bob", "", "ann:staff", "4294967295"] {
            assert!(
                resolve(wrong).is_err_and(|it| it.starts_with("--user")),
                "{wrong}"
            );
        }
    }
}
