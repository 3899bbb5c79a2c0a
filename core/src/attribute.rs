//! Attributes, which a program caches on its objects, and their keys.
//!
//! A key lives until the program has freed it and no attribute has it. Callbacks may call MPI, so
//! none runs under a lock. Finding, setting or deleting one of n attributes takes log n steps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::{Error, ErrorClass, Result, reserve};

/// Above the standard ABI's predefined keys, and below MPICH's.
const NUMBERS: Range<i32> = 1024..1 << 29;

/// What a key does when an object that has its attribute is duplicated or freed.
pub trait Callbacks: 'static {
    /// The handle by which the program knows an object.
    type Object: Copy;
    type Value: Clone;

    /// The value for the duplicate, if it is to have one.
    fn copy(&self, of: Self::Object, key: i32, value: Self::Value) -> Result<Option<Self::Value>>;

    fn delete(&self, from: Self::Object, key: i32, value: Self::Value) -> Result<()>;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("not poisoned")
}

pub struct Key<C: Callbacks> {
    number: i32,
    pub callbacks: C,
    keys: &'static Keys<C>,
}

impl<C: Callbacks> Drop for Key<C> {
    fn drop(&mut self) {
        lock(&self.keys.0).living.remove(&self.number);
    }
}

/// The keys of a process, by number.
pub struct Keys<C: Callbacks>(Mutex<Numbers<C>>);

struct Numbers<C: Callbacks> {
    living: BTreeMap<i32, Weak<Key<C>>>,
    unfreed: BTreeMap<i32, Arc<Key<C>>>,
    next: i32,
}

impl<C: Callbacks> Keys<C> {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(Mutex::new(Numbers {
            living: BTreeMap::new(),
            unfreed: BTreeMap::new(),
            next: NUMBERS.start,
        }))
    }

    /// A number comes up again only after all the others, so that a stale one is recognised.
    pub fn create(&'static self, callbacks: C) -> Result<i32> {
        reserve::check()?;
        let mut all = lock(&self.0);
        let mut candidates = (all.next..NUMBERS.end).chain(NUMBERS.start..all.next);
        let Some(number) = candidates.find(|it| !all.living.contains_key(it)) else {
            return Err(Error::new(ErrorClass::NoMemory, "every number of a key is in use"));
        };
        let key = Arc::new(Key { number, callbacks, keys: self });
        all.next = number + 1;
        all.living.insert(number, Arc::downgrade(&key));
        all.unfreed.insert(number, key);
        Ok(number)
    }

    pub fn find(&self, number: i32) -> Option<Arc<Key<C>>> {
        lock(&self.0).living.get(&number)?.upgrade()
    }

    /// Freeing a key again, while attributes keep it alive, does nothing.
    pub fn free(&self, key: Arc<Key<C>>) {
        // The argument keeps the key from being dropped under the lock.
        lock(&self.0).unfreed.remove(&key.number);
    }
}

/// The attributes of one object.
pub struct Attributes<C: Callbacks>(Mutex<Stored<C>>);

type Attribute<C> = (Arc<Key<C>>, <C as Callbacks>::Value);

struct Stored<C: Callbacks> {
    /// In the order in which they were set.
    by_age: BTreeMap<u64, Attribute<C>>,
    ages: BTreeMap<i32, u64>,
}

impl<C: Callbacks> Default for Attributes<C> {
    fn default() -> Self {
        Self(Mutex::new(Stored { by_age: BTreeMap::new(), ages: BTreeMap::new() }))
    }
}

impl<C: Callbacks> Attributes<C> {
    pub fn get(&self, key: &Key<C>) -> Option<C::Value> {
        let stored = lock(&self.0);
        stored.ages.get(&key.number).map(|age| stored.by_age[age].1.clone())
    }

    /// Deletes the old value first. If that fails, the old value stays.
    pub fn set(&self, object: C::Object, key: Arc<Key<C>>, value: C::Value) -> Result<()> {
        reserve::check()?;
        self.delete(object, &key)?;
        self.insert(key, value);
        Ok(())
    }

    /// An attribute whose callback fails stays. Deleting one that is absent does nothing.
    pub fn delete(&self, object: C::Object, key: &Key<C>) -> Result<()> {
        if let Some(value) = self.get(key) {
            key.callbacks.delete(object, key.number, value)?;
            self.remove(key);
        }
        Ok(())
    }

    /// Deletes every attribute, newest first, and stops at one whose callback fails.
    pub fn clear(&self, object: C::Object) -> Result<()> {
        std::iter::from_fn(|| self.newest()).try_for_each(|key| self.delete(object, &key))
    }

    /// Deletes every attribute, newest first, even if callbacks fail. Gives the first failure.
    pub fn discard(&self, object: C::Object) -> Result<()> {
        let mut result = Ok(());
        while let Some(key) = self.newest() {
            result = result.and(self.delete(object, &key).inspect_err(|_| self.remove(&key)));
        }
        result
    }

    /// Gives a duplicate of `object` what the copy callbacks keep. A failure leaves it with none.
    pub fn copy(&self, object: C::Object, to: &Self, duplicate: C::Object) -> Result<()> {
        let keys = reserve::collect(lock(&self.0).by_age.values().map(|(key, _)| key.clone()))?;
        let copied = keys.into_iter().try_for_each(|key| {
            reserve::check()?;
            // An earlier callback may have deleted it.
            let Some(value) = self.get(&key) else { return Ok(()) };
            if let Some(copy) = key.callbacks.copy(object, key.number, value)? {
                to.insert(key, copy);
            }
            Ok(())
        });
        copied.inspect_err(|_| _ = to.discard(duplicate))
    }

    fn newest(&self) -> Option<Arc<Key<C>>> {
        lock(&self.0).by_age.last_key_value().map(|(_, (key, _))| key.clone())
    }

    fn insert(&self, key: Arc<Key<C>>, value: C::Value) {
        let mut stored = lock(&self.0);
        let age = stored.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        // Another thread may have set it meanwhile.
        if let Some(old) = stored.ages.insert(key.number, age) {
            stored.by_age.remove(&old);
        }
        stored.by_age.insert(age, (key, value));
    }

    fn remove(&self, key: &Key<C>) {
        let mut stored = lock(&self.0);
        if let Some(age) = stored.ages.remove(&key.number) {
            stored.by_age.remove(&age);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Notes each deleted value. It refuses to copy or delete a negative one.
    #[derive(Default, Clone)]
    struct Log(Arc<Mutex<Vec<i32>>>);

    fn refuse_negative(value: i32) -> Result<i32> {
        if value < 0 { Err(Error::new(ErrorClass::Other, "negative")) } else { Ok(value) }
    }

    impl Callbacks for Log {
        type Object = ();
        type Value = i32;

        fn copy(&self, (): (), _: i32, value: i32) -> Result<Option<i32>> {
            refuse_negative(value).map(Some)
        }

        fn delete(&self, (): (), _: i32, value: i32) -> Result<()> {
            refuse_negative(value).map(|value| lock(&self.0).push(value))
        }
    }

    static KEYS: Keys<Log> = Keys::new();

    fn with_values(log: &Log, values: &[i32]) -> Attributes<Log> {
        let attributes = Attributes::default();
        for &value in values {
            let key = KEYS.find(KEYS.create(log.clone()).unwrap()).unwrap();
            attributes.set((), key, value).unwrap();
        }
        attributes
    }

    #[test]
    fn a_freed_key_lives_as_long_as_its_last_attribute() {
        let attributes = with_values(&Log::default(), &[1]);
        let number = attributes.newest().unwrap().number;
        (0..2).for_each(|_| KEYS.free(KEYS.find(number).unwrap()));
        assert_eq!(attributes.get(&KEYS.find(number).unwrap()), Some(1));
        attributes.clear(()).unwrap();
        assert!(KEYS.find(number).is_none());
    }

    #[test]
    fn a_failed_callback_stops_a_copy_or_a_clear_but_not_a_discard() {
        let (log, duplicate) = (Log::default(), Attributes::default());
        let attributes = with_values(&log, &[1, 2, -3, 4]);
        let deleted = || std::mem::take(&mut *lock(&log.0));
        assert!(attributes.copy((), &duplicate, ()).is_err() && duplicate.newest().is_none());
        assert_eq!(deleted(), [2, 1]);
        assert!(attributes.clear(()).is_err());
        assert_eq!(deleted(), [4]);
        assert!(attributes.discard(()).is_err() && attributes.newest().is_none());
        assert_eq!(deleted(), [2, 1]);
    }
}
