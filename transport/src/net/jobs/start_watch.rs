//! Notices that a new process has ended, when its launcher will not say. A shell calls a port and
//! then becomes that process, which holds the connection without knowing of it.

use std::time::Duration;

use super::port::{Port, Stream, caller_proof};

pub struct StartWatch {
    port: Port,
    callers: Vec<Stream>,
}

impl StartWatch {
    /// `port` serves nothing else, since other users can read its proof in the shell's arguments.
    pub fn new(port: Port) -> Self {
        Self { port, callers: Vec::new() }
    }

    /// The command by which bash calls. `None` if the port is not for other machines.
    pub fn bash_command(&self) -> Option<String> {
        let (tcp, proof) = (self.port.address().tcp()?, caller_proof(&self.port.address()));
        let (ip, port) = (tcp.ip(), tcp.port());
        Some(format!("exec {{watch}}<>/dev/tcp/{ip}/{port} && printf {proof} >&$watch"))
    }

    /// Whether any process that has called has ended. Never blocks.
    pub fn has_lost_one(&mut self) -> bool {
        while let Ok(Some(caller)) = self.port.next_caller(Duration::ZERO) {
            self.callers.push(caller);
        }
        self.callers.iter().any(|caller| caller.try_read(&mut [0]).is_none())
    }
}
