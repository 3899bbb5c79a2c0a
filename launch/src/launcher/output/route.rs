//! Where the ranks' output goes, and how its lines are labelled.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;

use crate::error::Error;
use crate::topology::host_name;

/// The routes of both streams. By default each goes, unlabelled, to the launcher's own.
#[derive(Debug, Clone, Default)]
pub struct Routes {
    pub stdout: Route,
    pub stderr: Route,
    /// Standard error goes where standard output does.
    pub is_merged: bool,
    /// The output of every other rank is discarded.
    pub only_rank: Option<u32>,
}

impl Routes {
    /// For the spawned job with this number, which must not overwrite the first one's files.
    pub(crate) fn for_job(&self, number: u32) -> Self {
        let mut routes = self.clone();
        let files = routes.stdout.file.iter_mut().chain(&mut routes.stderr.file);
        for Pattern { parts } in files.filter(|file| !file.parts[0].starts_with(b"/dev/")) {
            parts.last_mut().expect("a pattern has a part").extend(format!(".job{number}").bytes());
        }
        routes
    }
}

#[derive(Debug, Clone, Default)]
pub struct Route {
    /// Written before each line.
    pub label: Option<Pattern>,
    /// Written to in place of the launcher's stream.
    pub file: Option<Pattern>,
}

/// Text in Hydra's syntax, in which `%r` is the rank and `%h` the host.
#[derive(Debug, Clone)]
pub struct Pattern {
    /// The rank goes between each two of these.
    parts: Vec<Vec<u8>>,
}

impl Pattern {
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self, Error> {
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        let mut bytes = text.as_ref().as_encoded_bytes().iter();
        while let Some(&byte) = bytes.next() {
            if byte != b'%' {
                part.push(byte);
                continue;
            }
            match bytes.next() {
                Some(b'r') => parts.push(std::mem::take(&mut part)),
                Some(b'h') => part.extend(host_name().bytes()),
                // The numbers of the process group and of the proxy. There is one of each.
                Some(b'g' | b'p') => part.push(b'0'),
                Some(b'%') => part.push(b'%'),
                _ => return Err(Error::new("a pattern can hold only %r, %h, %g, %p and %%")),
            }
        }
        parts.push(part);
        Ok(Self { parts })
    }

    pub(super) fn expand(&self, rank: u32) -> OsString {
        OsString::from_vec(self.parts.join(rank.to_string().as_bytes()))
    }
}
