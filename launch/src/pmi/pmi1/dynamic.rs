//! Spawning and names by PMI-1. Swath's launcher has a request of its own for a spawn, since that
//! of PMI-1 cannot carry every argument, and has no way to report a failure.

use std::os::unix::ffi::OsStrExt;

use super::Pmi1;
use crate::error::Error;
use crate::pmi::dynamic::{Command, Launcher, Spawn, cannot_spawn};
use crate::pmi::wire::{Message, OWN_STORE, PARENT_KEY};

/// How the name of a store begins when the launcher is Hydra.
const HYDRA_STORE: &str = "kvs_";
/// Bytes in one line of a request to Swath's launcher.
const PART_LIMIT: usize = 16 << 10;

impl Launcher for Pmi1 {
    fn is_swath(&self) -> bool {
        self.store.starts_with(OWN_STORE)
    }

    fn universe_size(&mut self) -> Option<u32> {
        self.ask("get_universe_size", "universe_size").ok()?.number("size")
    }

    fn spawn(&mut self, spawn: &Spawn) -> Result<(), Error> {
        if self.is_swath() {
            for part in spawn.encode().chunks(PART_LIMIT) {
                self.send(&format!("swath_spawn_part bytes={}", hex::encode(part)))?;
            }
            return self.send("swath_spawn");
        }
        if !self.store.starts_with(HYDRA_STORE) {
            return Err(cannot_spawn("this launcher"));
        }
        let request = |(index, command)| hydra_request(spawn, index, command);
        let requests: Result<Vec<_>, _> = spawn.commands.iter().enumerate().map(request).collect();
        self.send_bytes(&requests?.concat())?;
        let reply = self.await_reply("spawn", "spawn_result")?;
        if reply.succeeded() { Ok(()) } else { Err(super::refusal("spawn", &reply)) }
    }

    fn spawn_failure(&mut self, parent: &str) -> Option<String> {
        // A lost launcher is for `news` to report.
        let _ = self.try_receive();
        self.failed_spawns.remove(parent)
    }

    fn parent(&mut self) -> Result<Option<String>, Error> {
        if std::env::var_os("PMI_SPAWNED").is_some() { self.fetch(PARENT_KEY) } else { Ok(None) }
    }

    fn set_connected(&mut self, is_connected: bool) -> Result<(), Error> {
        if self.is_swath() {
            self.require(&format!("swath_connected is={is_connected}"), "swath_connected_ack")?;
        }
        Ok(())
    }

    fn publish(&mut self, name: &str, value: &str) -> Result<bool, Error> {
        let request = format!("publish_name service={name} port={value}");
        Ok(is_granted(&self.ask(&request, "publish_result")?))
    }

    fn look_up(&mut self, name: &str) -> Result<Option<String>, Error> {
        let reply = self.ask(&format!("lookup_name service={name}"), "lookup_result")?;
        Ok(reply.field("port").filter(|_| is_granted(&reply)).map(String::from))
    }

    fn unpublish(&mut self, name: &str) -> Result<bool, Error> {
        Ok(is_granted(&self.ask(&format!("unpublish_name service={name}"), "unpublish_result")?))
    }
}

/// Slurm answers with `info` in place of `rc`.
fn is_granted(reply: &Message) -> bool {
    reply.succeeded() && reply.field("info") != Some("fail")
}

/// The lines that describe one command.
fn hydra_request(spawn: &Spawn, index: usize, command: &Command) -> Result<Vec<u8>, Error> {
    // Hydra has no field for variables.
    let assign = |(name, value): &(_, _)| {
        [name, value].map(|it: &std::ffi::OsString| it.as_bytes()).join(&b'=')
    };
    let prefix = (!command.environment.is_empty()).then(|| b"/usr/bin/env".to_vec());
    let mut words =
        Vec::from_iter(prefix.into_iter().chain(command.environment.iter().map(assign)));
    words.push(command.path.as_os_str().as_bytes().into());
    words.extend(command.arguments.iter().map(|argument| argument.as_bytes().to_vec()));

    let number = |number: usize| number.to_string().into_bytes();
    let mut fields = vec![
        ("mcmd".to_owned(), b"spawn".to_vec()),
        ("nprocs".into(), number(command.ranks as usize)),
        ("execname".into(), words.remove(0)),
        ("totspawns".into(), number(spawn.commands.len())),
        ("spawnssofar".into(), number(index + 1)),
        ("argcnt".into(), number(words.len())),
    ];
    fields.extend((1..).map(|position| format!("arg{position}")).zip(words));
    let mut add_pairs = |kind: &str, pairs: &[(&str, &[u8])]| {
        fields.push((format!("{kind}_num"), number(pairs.len())));
        for (position, &(key, value)) in pairs.iter().enumerate() {
            fields.push((format!("{kind}_key_{position}"), key.into()));
            fields.push((format!("{kind}_val_{position}"), value.into()));
        }
    };
    if index == 0 {
        add_pairs("preput", &[(PARENT_KEY, spawn.parent.as_bytes())]);
    }
    let directory = ("wdir", command.directory.as_os_str().as_bytes());
    let hosts = command.hosts.iter().map(|hosts| ("hosts", hosts.as_bytes()));
    add_pairs("info", &Vec::from_iter(hosts.chain([directory])));

    let mut request = Vec::new();
    for (name, value) in fields {
        if value.is_empty() || value.contains(&b'\n') {
            let cause = "Hydra cannot pass on an argument that is empty or has a line end";
            return Err(Error::new(cause));
        }
        let pieces = Vec::from_iter(value.split(|&byte| byte == b'\\'));
        request.extend([name.as_bytes(), b"=", &pieces.join(&br"\\"[..]), b"\n"].concat());
    }
    request.extend(b"endcmd\n");
    Ok(request)
}
