//! A lane's record of which requests have finished, for callers that wait on arrays of handles.

use crate::Handle;
use crate::table::Table;

/// Holds every request of the lane that is finished and unharvested, and others until they are
/// next looked at. It is kept only from the first time that it is asked for.
#[derive(Default)]
pub(crate) struct Finished {
    is_kept: bool,
    indices: Vec<u32>,
    /// By index. It keeps a reused slot from being listed twice.
    is_listed: Vec<bool>,
}

impl Finished {
    #[inline(always)]
    pub(crate) fn note(&mut self, index: u32) {
        if !self.is_kept {
            return;
        }
        if index as usize >= self.is_listed.len() {
            self.extend_to(index);
        }
        if !std::mem::replace(&mut self.is_listed[index as usize], true) {
            self.indices.push(index);
        }
    }

    #[cold]
    fn extend_to(&mut self, index: u32) {
        self.is_listed.resize((index as usize + 1).next_power_of_two(), false);
    }

    #[cold]
    fn begin(&mut self, table: &Table) {
        self.is_kept = true;
        let finished = table.used_entries().filter(|(_, entry)| entry.unharvested().is_some());
        finished.for_each(|(index, _)| self.note(index));
    }

    /// Shows `found` each unharvested request. False if it gave up after more than `limit`.
    #[inline(always)]
    pub(crate) fn visit(
        &mut self,
        table: &Table,
        limit: usize,
        mut found: impl FnMut(Handle),
    ) -> bool {
        if !self.is_kept {
            self.begin(table);
        }
        let entries = table.entries();
        let (mut kept, mut examined) = (0, 0);
        while examined < self.indices.len() && kept <= limit {
            let index = self.indices[examined];
            examined += 1;
            match entries[index as usize].unharvested() {
                Some(handle) => {
                    self.indices[kept] = index;
                    kept += 1;
                    found(handle);
                }
                None => self.is_listed[index as usize] = false,
            }
        }
        let is_whole = examined == self.indices.len();
        if is_whole {
            self.indices.truncate(kept);
        } else {
            self.indices.drain(kept..examined);
        }
        is_whole
    }
}
