//! The job of a process that no launcher started.

use std::collections::HashMap;

use super::client::{Client, JobInfo, News, missing};
use super::dynamic::Launcher;
use crate::error::Error;

#[derive(Default)]
struct Singleton(HashMap<String, Vec<u8>>);

pub(super) fn connect() -> (impl Client, JobInfo) {
    (Singleton::default(), JobInfo { hosts: vec![0], ..JobInfo::default() })
}

impl Client for Singleton {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.0.insert(key.into(), value.into());
        Ok(())
    }

    fn fence(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        self.0.get(key).filter(|_| rank == 0).cloned().ok_or_else(|| missing(rank, key))
    }

    fn news(&mut self) -> News {
        News::default()
    }

    fn abort(&mut self, _status: u8) {}

    fn finish(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn launcher(&mut self) -> Option<&mut dyn Launcher> {
        None
    }

    fn reconnect(&self) -> Result<(Box<dyn Client>, JobInfo), Error> {
        let (client, info) = connect();
        Ok((Box::new(client), info))
    }
}
