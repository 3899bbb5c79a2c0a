//! Spawning and names by PMIx.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::{Data, Info, Pmix, Process, RANK_WILDCARD, STRING, Value, functions};
use crate::error::{Context, Error};
use crate::pmi::dynamic::{Command, Launcher, Spawn, cannot_spawn};

const PROCESS: u16 = 22;
const NOT_FOUND: c_int = -46;
const NOT_SUPPORTED: c_int = -47;

/// Gives a spawned rank its parent. Only a job that PMIx has spawned reads it.
const PARENT_VARIABLE: &str = "PMI_SWATH_PARENT";

#[repr(C)]
struct App {
    command: *const c_char,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    directory: *const c_char,
    ranks: c_int,
    info: *const Info,
    info_count: usize,
}

#[repr(C)]
struct Published {
    publisher: Process,
    key: [u8; 512],
    value: Value,
}

functions! {
    spawn = PMIx_Spawn(*const Info, usize, *const App, usize, *mut [c_char; 256]) -> c_int;
    publish = PMIx_Publish(*const Info, usize) -> c_int;
    look_up = PMIx_Lookup(*mut Published, usize, *const Info, usize) -> c_int;
    unpublish = PMIx_Unpublish(*const *const c_char, *const Info, usize) -> c_int;
}

/// Start-up does not need these.
fn load() -> Result<Functions, Error> {
    Functions::load().cannot("load PMIx's functions for spawning and names")
}

/// Owns what the arguments of a call point to.
#[derive(Default)]
struct Storage {
    texts: Vec<CString>,
    lists: Vec<Vec<*const c_char>>,
    infos: Vec<Vec<Info>>,
}

impl Storage {
    fn text(&mut self, text: impl AsRef<OsStr>) -> Result<*const c_char, Error> {
        self.texts.push(CString::new(text.as_ref().as_bytes()).cannot("pass text to PMIx")?);
        Ok(self.texts[self.texts.len() - 1].as_ptr())
    }

    /// It ends with a null.
    fn list(
        &mut self,
        texts: impl Iterator<Item: AsRef<OsStr>>,
    ) -> Result<*const *const c_char, Error> {
        let list =
            texts.map(|text| self.text(text)).chain([Ok(null())]).collect::<Result<_, _>>()?;
        self.lists.push(list);
        Ok(self.lists[self.lists.len() - 1].as_ptr())
    }

    fn info(&mut self, key: &str, text: &str) -> Result<Info, Error> {
        let text = self.text(text)?.cast_mut();
        Ok(Info::new(key, Value { kind: STRING, data: Data { text } }))
    }

    fn app(&mut self, command: &Command, parent: &str) -> Result<App, Error> {
        let parent = (PARENT_VARIABLE.into(), parent.into());
        let variables = command.environment.iter().chain([&parent]);
        let variables = variables.map(|(name, value)| [&**name, value].join(OsStr::new("=")));
        let hosts = command.hosts.iter().map(|hosts| self.info("pmix.host", hosts));
        let info = hosts.collect::<Result<Vec<_>, _>>()?;
        let app = App {
            command: self.text(&command.path)?,
            arguments: self.list([&command.name].into_iter().chain(&command.arguments))?,
            environment: self.list(variables)?,
            directory: self.text(&command.directory)?,
            ranks: command.ranks as c_int,
            info: if info.is_empty() { null() } else { info.as_ptr() },
            info_count: info.len(),
        };
        self.infos.push(info);
        Ok(app)
    }
}

impl Launcher for Pmix {
    fn universe_size(&mut self) -> Option<u32> {
        self.number(RANK_WILDCARD, c"pmix.univ.size").ok()
    }

    fn spawn(&mut self, Spawn { parent, commands }: &Spawn) -> Result<(), Error> {
        let (mut storage, mut namespace) = (Storage::default(), [0; 256]);
        let apps = commands.iter().map(|command| storage.app(command, parent));
        let apps = apps.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: `storage` keeps what the apps point to, and `namespace` has room for the answer.
        match unsafe { (load()?.spawn)(null(), 0, apps.as_ptr(), apps.len(), &mut namespace) } {
            NOT_SUPPORTED => Err(cannot_spawn("this launcher")),
            status => self.check(status, "spawn"),
        }
    }

    fn parent(&mut self) -> Result<Option<String>, Error> {
        // The ranks of a nested launcher inherit the variable too.
        let is_spawned = |_: &String| {
            let parent = self.fetch(self.own.rank, c"pmix.parent", PROCESS);
            // SAFETY: the value is a pointer that is ours, from `malloc`.
            parent.map(|data| unsafe { libc::free(data.text.cast()) }).is_ok()
        };
        Ok(std::env::var(PARENT_VARIABLE).ok().filter(is_spawned))
    }

    fn publish(&mut self, name: &str, value: &str) -> Result<bool, Error> {
        let mut storage = Storage::default();
        let info = storage.info(name, value)?;
        // SAFETY: the array has the one element that is stated.
        self.check(unsafe { (load()?.publish)(&info, 1) }, "publish a name").map(|()| true)
    }

    fn look_up(&mut self, name: &str) -> Result<Option<String>, Error> {
        let Info { key, value, .. } =
            Info::new(name, Value { kind: 0, data: Data { text: null_mut() } });
        let mut found = Published { publisher: self.own, key, value };
        // SAFETY: the array has the one element that is stated.
        match unsafe { (load()?.look_up)(&mut found, 1, null(), 0) } {
            NOT_FOUND => return Ok(None),
            status => self.check(status, "look up a name")?,
        }
        // SAFETY: the kind says which field is set. Its string is ours, from `malloc`.
        Ok((found.value.kind == STRING).then(|| unsafe {
            let text = CStr::from_ptr(found.value.data.text).to_string_lossy().into_owned();
            libc::free(found.value.data.text.cast());
            text
        }))
    }

    fn unpublish(&mut self, name: &str) -> Result<bool, Error> {
        let mut storage = Storage::default();
        let names = storage.list([name].into_iter())?;
        // SAFETY: the list ends with a null.
        match unsafe { (load()?.unpublish)(names, null(), 0) } {
            NOT_FOUND => Ok(false),
            status => self.check(status, "unpublish a name").map(|()| true),
        }
    }
}
