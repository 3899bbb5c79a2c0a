//! A file that a group has open: opening and closing it, its view, its size and its hints.
//! Nothing here calls an error handler.

use std::fs;
use std::path::{self, Path};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use swath_progress::{Channel, Context, Handle, Members};

use super::background::Background;
use super::group::FileGroup;
use super::hints::Hints;
use super::independent::BYTES_PER_CALL;
use super::locks::{Guarded, Locking, OFFSET_LIMIT};
use super::mode::{AccessMode, Direction};
use super::shared_pointer::SharedPointer;
use super::storage::{Storage, cannot, delete};
use super::two_phase::TwoPhase;
use super::view::{View, ViewTypes, natural};
use crate::error::{Error, ErrorClass, Result};
use crate::handler::{ErrorHandler, Reporter};
use crate::info::Info;
use crate::instance::runtime::Runtime;
use crate::{Communicator, Group};

pub struct OpenFile {
    pub(super) resources: Arc<Resources>,
    pub(super) mode: AccessMode,
    /// Carries no message; it gives the file's requests their lane and their handler.
    pub(super) channel: Channel,
    pub(super) shared_pointer: SharedPointer,
    pub(super) background: Background,
    state: Mutex<State>,
}

/// What an access in the background keeps alive.
pub(super) struct Resources {
    pub(super) storage: Storage,
    pub(super) group: FileGroup,
    /// Absent for one rank.
    pub(super) two_phase: Option<TwoPhase>,
}

pub(super) struct State {
    pub(super) settings: Settings,
    /// The individual pointer, in etypes.
    pub(super) position: u64,
    /// The request of a split collective access that has begun.
    pub(super) split: Option<Handle>,
}

/// What an access follows, as it was when that started.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) view: Arc<View>,
    pub(super) hints: Hints,
    pub(super) locking: Locking,
    pub(super) is_atomic: bool,
}

impl OpenFile {
    /// Collective. A rank whose caller has found an error passes it as `mode`, and all ranks fail.
    /// Unless it `has_shared_pointer`, no call may use that.
    pub fn open(
        communicator: &Communicator,
        name: &Path,
        mode: Result<AccessMode>,
        hints: Option<&Info>,
        has_shared_pointer: bool,
    ) -> Result<Self> {
        let group = FileGroup::new(communicator)?;
        let arguments = mode.and_then(AccessMode::checked).and_then(|mode| {
            let unusable = |cause| Error::new(ErrorClass::BadFile, format!("{cause}"));
            Ok((mode, path::absolute(name).map_err(unusable)?))
        });
        let (mode, path) = group.agree(arguments.map_err(|cause| cannot("open", name, cause)))?;
        group.check_same("amode", mode.0).map_err(|cause| cannot("open", name, cause))?;

        let (mut hints, mut created) = (Hints::default().updated(hints), None);
        let start = group.lead(|| {
            let (storage, is_new) = Storage::create(&path, mode, hints.permissions())?;
            hints = hints.opened(storage.block_size()?, is_new);
            let size = created.insert(storage).size()?;
            Ok(if mode.has(AccessMode::APPEND) { size } else { 0 })
        })?;
        let storage = group.agree(created.map_or_else(|| Storage::open(&path, mode), Ok))?;

        let locking = Locking::new(&storage, &group, mode.is_writable())?;

        let mut file = Self::assemble(storage, group, mode, name)?;
        if has_shared_pointer {
            file.shared_pointer = SharedPointer::new(&file.resources.group)?;
        }
        file.update_shared(|pointer| pointer.advance(start))?;
        let hints = Hints(file.group().broadcast(hints.0)?);
        let state = file.state.get_mut().expect("not poisoned");
        (state.position, state.settings.hints, state.settings.locking) = (start, hints, locking);
        Ok(file)
    }

    /// A file of the one rank of `alone`. The kernel refuses what its descriptor does not allow.
    /// It takes no locks, since the program has the descriptor and may take its own.
    pub(super) fn adopt(alone: &Communicator, file: fs::File, name: &Path) -> Result<Self> {
        Self::assemble(
            Storage::new(file, name, false),
            FileGroup::new(alone)?,
            AccessMode::READ_WRITE,
            name,
        )
    }

    fn assemble(storage: Storage, group: FileGroup, mode: AccessMode, name: &Path) -> Result<Self> {
        let engine = Runtime::get().engine;
        let (context, members) =
            (Context::new(engine.rank(), 1, 0), Members::consecutive(engine.rank(), 1));
        let reporter = Reporter::new("file", &name.to_string_lossy(), ErrorHandler::Return);
        let two_phase = (group.size() > 1).then(|| TwoPhase::new(&group)).transpose()?;
        let (hints, locking, is_atomic) = Default::default();
        let settings = Settings { view: Arc::new(View::of_bytes()), hints, locking, is_atomic };
        Ok(Self {
            resources: Arc::new(Resources { storage, group, two_phase }),
            mode,
            channel: engine.channel(context, members, 0, reporter)?,
            shared_pointer: SharedPointer::Private(0.into()),
            background: Background::default(),
            state: Mutex::new(State { settings, position: 0, split: None }),
        })
    }

    /// Collective. Syncs the file, or deletes it if its mode says so.
    pub fn close(&self) -> Result<()> {
        let ended = self.end_split_if_any().and_then(|ended| ended.error).map_or(Ok(()), Err);
        let (group, storage) = (self.idle_group(), self.storage());
        if self.mode.has(AccessMode::DELETE_ON_CLOSE) {
            group.agree(Ok(()))?;
            // Another group that had the file open may have deleted it.
            let deleted = group.is_leader().then(|| delete(&storage.path)).and_then(Result::err);
            group
                .agree(deleted.filter(|it| it.class() != ErrorClass::NoSuchFile).map_or(ended, Err))
        } else if self.mode.is_writable() || self.shared_pointer.needs_leader() {
            group.agree(storage.sync().and(ended))
        } else {
            ended
        }
    }

    /// Collective, but it waits for the other ranks only if they have written data for this one.
    pub fn sync(&self) -> Result<()> {
        let (group, two_phase) = (self.idle_group(), self.resources.two_phase.as_ref());
        let synced = self.storage().sync();
        self.settings().locking.revalidate(self.storage());
        match two_phase.filter(|it| it.has_written.load(Relaxed)) {
            Some(it) => group.agree(synced).inspect(|()| it.has_written.store(false, Relaxed)),
            None => synced,
        }
    }

    /// Collective. An error on any rank leaves every view as it was. Returns the displacement.
    pub fn set_view(&self, types: Result<ViewTypes>, hints: Option<&Info>) -> Result<u64> {
        let (group, mut settings) = (self.idle_group(), self.settings());
        let checked = types.and_then(|ViewTypes { displacement, etype, filetype }| {
            let view = View::new(&etype, &filetype, self.mode.is_writable())?;
            Ok((view, self.checked_displacement(displacement)?))
        });
        let (mut view, displacement) =
            group.agree(checked.map_err(|cause| self.cannot("set a view of", cause)))?;
        let current = self.update_shared(|pointer| pointer.replace(|_| Ok(0)))?;
        view.displacement = match displacement {
            Some(displacement) => displacement,
            None => group.agree(settings.view.byte_offset(current))?,
        };
        settings.view = Arc::new(view);
        self.apply(settings, hints)?;
        let mut state = self.state();
        state.position = 0;
        Ok(state.settings.view.displacement)
    }

    fn checked_displacement(&self, displacement: Option<i64>) -> Result<Option<u64>> {
        if displacement.is_none() != self.mode.has(AccessMode::SEQUENTIAL) {
            let cause = "MPI_DISPLACEMENT_CURRENT is for sequential files, and they allow no other";
            return Err(Error::new(ErrorClass::Argument, cause));
        }
        displacement.map(|it| natural(it, "displacement")).transpose()
    }

    /// Collective. Every rank follows rank 0's hints.
    pub fn set_hints(&self, hints: Option<&Info>) -> Result<()> {
        self.apply(self.settings(), hints)
    }

    /// Collective. Makes these the settings, with the locking that their view and hints call for.
    fn apply(&self, mut settings: Settings, hints: Option<&Info>) -> Result<()> {
        let group = self.idle_group();
        settings.hints = Hints(group.broadcast(settings.hints.changed(hints).0)?);
        let sieves =
            settings.view.mean_run() < BYTES_PER_CALL && settings.hints.allows_write_sieving();
        settings.locking = settings.locking.choose(self.storage(), group, sieves)?;
        self.state().settings = settings;
        Ok(())
    }

    /// The hints that are in effect.
    pub fn hints(&self) -> Info {
        let (hints, hosts) = (self.settings().hints, self.resources.group.ranks_by_host());
        let facts =
            [("filename", self.reporter().name()), ("mpi_memory_alloc_kinds", "mpi,system".into())];
        Info::of(hints.in_effect(hosts).chain(facts))
    }

    /// Collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        let check = || {
            self.idle_group().check_same("flag", is_atomic.into())?;
            if is_atomic && self.mode.is_writable() && !self.settings().locking.works {
                let cause = "atomic mode needs file locks that every rank sees, and there are none";
                return Err(Error::new(ErrorClass::Unsupported, cause));
            }
            Ok(())
        };
        check().map_err(|cause| self.cannot("set the atomicity of", cause))?;
        self.state().settings.is_atomic = is_atomic;
        Ok(())
    }

    pub fn is_atomic(&self) -> bool {
        self.state().settings.is_atomic
    }

    pub fn size(&self) -> Result<u64> {
        let (storage, Settings { locking, is_atomic, .. }) = (self.storage(), self.settings());
        locking.revalidate(storage);
        // The standard counts this as a read that overlaps every access.
        let all = 0..if is_atomic { OFFSET_LIMIT } else { 0 };
        let _lock =
            Guarded { storage, locking, is_contended: false }.atomically(Direction::Read, all)?;
        storage.size()
    }

    /// Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, Storage::set_size)
    }

    /// Collective. Reserves space for the first `size` bytes.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, Storage::preallocate)
    }

    fn resize(&self, size: i64, act: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        let group = self.idle_group();
        let checked = (group.check_same("size", size as u64))
            .and(self.mode.allow(Direction::Write))
            .and(self.mode.allow_random_access())
            .and(natural(size, "size"));
        let size = checked.map_err(|cause| self.cannot("resize", cause))?;
        group.agree(if group.is_leader() { act(self.storage(), size) } else { Ok(()) })
    }

    pub fn members(&self) -> Group {
        self.resources.group.communicator.group()
    }

    pub fn reporter(&self) -> Arc<Reporter> {
        Reporter::of(&self.channel)
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.resources.storage
    }

    pub(super) fn cannot(&self, act: &str, cause: Error) -> Error {
        self.storage().cannot(act, cause)
    }

    /// The group, once the collective accesses that were started earlier have done with it.
    pub(super) fn group(&self) -> &FileGroup {
        self.background.wait_for_collectives();
        &self.resources.group
    }

    /// The same, once this rank has no access at all under way.
    fn idle_group(&self) -> &FileGroup {
        self.background.wait_for_all();
        &self.resources.group
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    pub(super) fn settings(&self) -> Settings {
        self.state().settings.clone()
    }
}
