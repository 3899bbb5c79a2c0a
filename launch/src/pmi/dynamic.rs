//! What a rank asks of its launcher in order to start other jobs and to find them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::error::Error;

/// One program of a job that is to be spawned.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Command {
    /// As the user wrote it.
    pub name: OsString,
    /// The executable.
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    pub ranks: u32,
    /// Absolute.
    pub directory: PathBuf,
    /// A list of hosts, in the launcher's own syntax.
    pub hosts: Option<String>,
    /// Variables to set.
    pub environment: Vec<(OsString, OsString)>,
}

/// A job that is to be spawned.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spawn {
    /// What its ranks get from [`Launcher::parent`]. It is one word, and no other spawn has it.
    pub parent: String,
    /// Never empty.
    pub commands: Vec<Command>,
}

pub trait Launcher {
    /// Swath's own starts ranks on this host only, with no variables but those of their command.
    /// It is the only one that reports a failed spawn.
    fn is_swath(&self) -> bool {
        false
    }

    /// How many processes it was told to expect, if it was.
    fn universe_size(&mut self) -> Option<u32> {
        None
    }

    /// Does not wait for the new ranks to start.
    fn spawn(&mut self, spawn: &Spawn) -> Result<(), Error>;

    /// Why the spawn with this `parent` has failed, once none of its processes is left.
    fn spawn_failure(&mut self, _parent: &str) -> Option<String> {
        None
    }

    /// [`Spawn::parent`], if this job was spawned.
    fn parent(&mut self) -> Result<Option<String>, Error>;

    /// Says whether this rank is connected to another job. A spawned job has started once each of
    /// its ranks has said that it is.
    fn set_connected(&mut self, _is_connected: bool) -> Result<(), Error> {
        Ok(())
    }

    /// Names and values are words. False if the name is taken, and the launcher says so.
    fn publish(&mut self, name: &str, value: &str) -> Result<bool, Error>;

    fn look_up(&mut self, name: &str) -> Result<Option<String>, Error>;

    /// False if the name is not published.
    fn unpublish(&mut self, name: &str) -> Result<bool, Error>;
}

pub(super) fn cannot_spawn(launcher: &str) -> Error {
    Error::new(format!(
        "{launcher} cannot spawn processes: start the job with Swath's mpiexec, Hydra or Open \
         MPI's mpiexec"
    ))
}

impl Spawn {
    /// For Swath's launcher: fields that each end in a NUL, with a count before each list.
    pub(super) fn encode(&self) -> Vec<u8> {
        let number = |number: usize| OsString::from(number.to_string());
        let mut fields = vec![self.parent.clone().into(), number(self.commands.len())];
        for Command { name, path, arguments, ranks, directory, environment, .. } in &self.commands {
            fields.extend([name.clone(), path.into(), directory.into(), number(*ranks as usize)]);
            fields.push(number(arguments.len()));
            fields.extend(arguments.iter().cloned());
            fields.push(number(environment.len()));
            fields.extend(environment.iter().cloned().flat_map(<[_; 2]>::from));
        }
        fields.into_iter().flat_map(|field| field.into_vec().into_iter().chain([0])).collect()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.strip_suffix(&[0])?.split(|&byte| byte == 0);
        let mut next = || fields.next().map(|field| OsString::from_vec(field.into()));
        let number = |field: OsString| field.to_str()?.parse::<u32>().ok();
        let (parent, mut commands) = (next()?.into_string().ok()?, Vec::new());
        for _ in 0..number(next()?).filter(|&count| count > 0)? {
            commands.push(Command {
                name: next()?,
                path: next()?.into(),
                directory: next()?.into(),
                ranks: number(next()?)?,
                arguments: (0..number(next()?)?).map(|_| next()).collect::<Option<_>>()?,
                environment: (0..number(next()?)?)
                    .map(|_| next().zip(next()))
                    .collect::<Option<_>>()?,
                hosts: None,
            });
        }
        Some(Self { parent, commands })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spawn_keeps_any_text_and_a_cut_one_is_refused() {
        let odd = ["", "a b\n", "=\\"].map(OsString::from).into_iter();
        let command = Command {
            arguments: odd.clone().chain([OsString::from_vec(vec![0xff])]).collect(),
            environment: odd.map(|value| ("NAME".into(), value)).collect(),
            ranks: 3,
            ..Command::default()
        };
        let spawn = Spawn { parent: "port".into(), commands: vec![command; 2] };
        let bytes = spawn.encode();
        assert_eq!(Spawn::decode(&bytes), Some(spawn));
        assert!((0..bytes.len()).all(|length| Spawn::decode(&bytes[..length]).is_none()));
    }
}
