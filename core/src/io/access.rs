//! The one path of every read and write, and its three ways to run: blocking, nonblocking and split.
//!
//! A caller that has found an error passes it in place of the data. The rank then takes its part in
//! a collective access with no data, so that the others finish.

use std::sync::Arc;

use swath_datatype::Region;
use swath_progress::{Handle, contain_panic};

use super::conversion::Data;
use super::independent;
use super::locks::Guarded;
use super::mode::Direction;
use super::open_file::{OpenFile, Resources, Settings};
use super::pointers::Position;
use crate::completion::external::Completer;
use crate::completion::{Completion, wait_for};
use crate::error::{Error, ErrorClass, Result};
use crate::status::Status;

#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub direction: Direction,
    pub position: Position,
    pub is_collective: bool,
}

impl OpenFile {
    /// The status counts the packed bytes of memory that were moved.
    pub fn access(&self, access: Access, data: Result<Data>) -> Completion {
        let (transfer, refusal) = self.prepare(access, data);
        if access.is_collective {
            self.background.wait_for_collectives();
        }
        let completion = transfer.run();
        Completion { error: refusal.or(completion.error), ..completion }
    }

    /// Pointers move now. A failure of the file is the request's, and any other is returned.
    pub fn start(&self, access: Access, data: Result<Data>) -> Result<Handle> {
        let (transfer, refusal) = self.prepare(access, data);
        let work = move || {
            let panicked =
                || Completion::failed(Error::new(ErrorClass::Other, "a file access panicked"));
            contain_panic(|| transfer.run()).unwrap_or_else(panicked)
        };
        let started = match refusal {
            None => Completer::launch(&self.channel, |completer| {
                let finish = move |completion| _ = completer.finish(completion);
                self.background.start(access.is_collective, work, finish)
            }),
            Some(refusal) if access.is_collective => {
                match self.background.start(true, work, drop) {
                    Ok(()) => return Err(refusal),
                    Err(_) => Err(refusal),
                }
            }
            Some(refusal) => Err(refusal),
        };
        // With no thread or no request, this rank takes its part here and now.
        if started.is_err() && access.is_collective {
            self.background.wait_for_collectives();
            let (resources, data) = (self.resources.clone(), Region::EMPTY.into());
            Transfer { resources, settings: self.settings(), access, offset: 0, data }.run();
        }
        started
    }

    /// Starts a collective access that [`OpenFile::end_split`] completes.
    pub fn begin_split(&self, access: Access, data: Result<Data>) -> Result<()> {
        let busy = || Error::new(ErrorClass::Io, "a split collective access is already under way");
        let is_busy = self.state().split.is_some();
        let handle = self.start(access, if is_busy { Err(busy()) } else { data })?;
        self.state().split = Some(handle);
        Ok(())
    }

    pub fn end_split(&self) -> Completion {
        self.end_split_if_any().unwrap_or_else(|| {
            let cause = Error::new(ErrorClass::Io, "none has begun");
            Completion::failed(self.cannot("end a split collective access to", cause))
        })
    }

    pub(super) fn end_split_if_any(&self) -> Option<Completion> {
        let handle = self.state().split.take()?;
        // SAFETY: only the state had the handle.
        Some(unsafe { wait_for(&self.channel, handle) })
    }

    /// Checks an access and finds its offset. One that is refused has no data.
    fn prepare(&self, access: Access, data: Result<Data>) -> (Transfer, Option<Error>) {
        let Access { direction, position, is_collective } = access;
        let settings = self.settings();
        let view = &settings.view;
        let checked = self.mode.allow(direction).and(data).and_then(|data| match direction {
            _ if !view.is_empty() || data.region.is_empty() => {
                Ok((view.etypes_in(data.length()?)?, data))
            }
            Direction::Read => Ok((0, Region::EMPTY.into())),
            Direction::Write => Err(Error::new(ErrorClass::Io, "the view has no room for data")),
        });
        let offset =
            self.take_offset(position, is_collective, checked.as_ref().map_or(0, |it| it.0));
        let placed = checked.and_then(|(_, data)| {
            let offset = offset?;
            // A transfer checks this too, but a collective one must not fail before it takes part.
            if is_collective {
                view.select_for(direction, offset, data.length()?)?;
            }
            Ok((offset, data))
        });
        let refusal =
            placed.as_ref().err().map(|cause| self.cannot(direction.verb(), cause.clone()));
        let (offset, data) = placed.unwrap_or_else(|_| (0, Region::EMPTY.into()));
        (Transfer { resources: self.resources.clone(), settings, access, offset, data }, refusal)
    }
}

/// An access that has been checked and placed. It can run on any thread.
struct Transfer {
    resources: Arc<Resources>,
    settings: Settings,
    access: Access,
    offset: u64,
    data: Data,
}

impl Transfer {
    fn run(self) -> Completion {
        let mut moved = 0;
        let error = self.move_data(&mut moved).err();
        Completion { status: Status { raw_length: moved as u64, ..Status::EMPTY }, error }
    }

    fn move_data(&self, moved: &mut usize) -> Result<()> {
        let Resources { storage, group, two_phase } = &*self.resources;
        let Settings { view, hints, locking, is_atomic } = &self.settings;
        let direction = self.access.direction;
        let all = view.select_for(direction, self.offset, self.data.length()?);
        let all = all.map_err(|cause| storage.cannot(direction.verb(), cause))?;
        let is_contended = self.access.is_collective && two_phase.is_some();
        let mut file = Guarded { storage, locking: *locking, is_contended };
        let _lock;
        if *is_atomic {
            (_lock, file) = file.atomically(direction, all.span())?;
        }
        // Aggregators would split an atomic access among themselves.
        let aggregates =
            self.access.is_collective && !is_atomic && hints.collective_buffering() != Some(false);
        let mut collective = two_phase
            .as_ref()
            .filter(|_| aggregates)
            .map(|it| it.begin(group, file, hints, direction));
        let result = self.data.for_each_chunk(direction, moved, |chunk, moved| {
            let selection = all.part(chunk.start..chunk.start + chunk.bytes.len());
            match &mut collective {
                Some(collective) => {
                    collective.transfer(selection, &chunk.bytes, chunk.is_last, moved)
                }
                None => independent::transfer(file, direction, selection, &chunk.bytes, moved),
            }
        });
        // This rank may be an aggregator for those that have more chunks.
        collective.into_iter().for_each(|it| it.finish(all.part(0..0)));
        result
    }
}
