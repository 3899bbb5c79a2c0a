//! Info objects, and the hints that a communicator takes from them.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Result, reserve};

/// Keys and values, which are bytes, in the order in which the keys were first set.
#[derive(Default)]
pub struct Info(Mutex<Pairs>);

#[derive(Default)]
struct Pairs {
    order: Vec<Arc<[u8]>>,
    values: BTreeMap<Arc<[u8]>, Vec<u8>>,
}

impl Pairs {
    fn insert(&mut self, key: &[u8], value: &[u8]) {
        let key = Arc::<[u8]>::from(key);
        if self.values.insert(key.clone(), value.into()).is_none() {
            self.order.push(key);
        }
    }
}

impl Info {
    /// For a few pairs of the library's own.
    pub fn of(pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Self {
        let mut all = Pairs::default();
        pairs.into_iter().for_each(|(key, value)| all.insert(key.as_ref(), value.as_ref()));
        Self(Mutex::new(all))
    }

    /// How this process was started. Leaves out the values that have `limit` bytes or more.
    pub fn of_environment(limit: usize) -> Self {
        let mut words = env::args_os().map(OsStringExt::into_vec);
        let values = [
            ("command", words.next().unwrap_or_default()),
            ("argv", words.collect::<Vec<_>>().join(&b' ')),
            ("wdir", env::current_dir().unwrap_or_default().into_os_string().into_vec()),
            ("host", swath_launch::host_name().into()),
            ("arch", env::consts::ARCH.into()),
        ];
        Self::of(values.into_iter().filter(|(_, value)| (1..limit).contains(&value.len())))
    }

    fn pairs(&self) -> MutexGuard<'_, Pairs> {
        self.0.lock().expect("not poisoned")
    }

    pub fn count(&self) -> usize {
        self.pairs().order.len()
    }

    pub fn key_at(&self, index: usize) -> Option<Arc<[u8]>> {
        self.pairs().order.get(index).cloned()
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.pairs().values.get(key).cloned()
    }

    pub fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        reserve::check()?;
        let mut pairs = self.pairs();
        pairs.order.try_reserve(1).map_err(|_| reserve::exhausted())?;
        pairs.insert(key, value);
        Ok(())
    }

    /// Tells whether the key was there.
    pub fn delete(&self, key: &[u8]) -> bool {
        let mut pairs = self.pairs();
        let Some((key, _)) = pairs.values.remove_entry(key) else { return false };
        let position = pairs.order.iter().position(|it| Arc::ptr_eq(it, &key));
        pairs.order.remove(position.expect("every key has a place"));
        true
    }

    /// The alignment that it asks of an allocation, if that is a power of two.
    pub fn alignment(&self) -> Option<usize> {
        let value = self.get(b"mpi_minimum_memory_alignment")?;
        str::from_utf8(&value).ok()?.trim().parse().ok().filter(|it: &usize| it.is_power_of_two())
    }

    pub fn duplicate(&self) -> Result<Self> {
        let (pairs, copy) = (self.pairs(), Self::default());
        pairs.order.iter().try_for_each(|key| copy.set(key, &pairs.values[key]))?;
        Ok(copy)
    }
}

pub(crate) const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

/// What a program may promise about its use of a communicator. No promise changes what Swath does.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// The hints of a communicator.
#[derive(Default)]
pub struct CommunicatorHints(Mutex<[bool; ASSERTIONS.len()]>);

impl CommunicatorHints {
    /// Ignores a key or a value that it does not know.
    pub fn update(&self, given: Option<&Info>) {
        let Some(given) = given else { return };
        for (index, key) in ASSERTIONS.iter().enumerate() {
            let value = given.get(key.as_bytes()).unwrap_or_default();
            if let Ok(value) = String::from_utf8_lossy(&value).trim().to_lowercase().parse() {
                self.0.lock().expect("not poisoned")[index] = value;
            }
        }
    }

    /// Every hint that is known, with its present value.
    pub fn in_use(&self) -> Info {
        let values = self.0.lock().expect("not poisoned").map(|it| it.to_string());
        let kinds = (MEMORY_KINDS.0, MEMORY_KINDS.1.to_owned());
        Info::of(ASSERTIONS.into_iter().zip(values).chain([kinds]))
    }
}
