//! Moves the ranks' output in whole lines, and a terminal's input to rank 0. Threads of their own
//! do it, so that a reader who has paused cannot delay the ending of a job.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::{Child, ChildStdin};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, read, write};

use crate::signals;

/// A longer line is passed on in parts, which bounds the launcher's memory.
const LINE_LIMIT: usize = 1 << 20;

/// When all output pauses for this long, an unfinished line of the rank that reads the terminal
/// is taken for a prompt.
const PROMPT_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

struct Stream {
    pipe: OwnedFd,
    is_error: bool,
    /// No other rank's output can get in the way, so nothing is held back.
    alone: bool,
    prompts: bool,
    unfinished: Vec<u8>,
}

pub(super) struct Forwarder {
    streams: Vec<Stream>,
    input: Option<ChildStdin>,
    captured: Option<Vec<u8>>,
}

pub(super) struct Forwarding {
    running: PipeWriter,
    thread: JoinHandle<Vec<u8>>,
}

impl Forwarder {
    pub(super) fn new(capture: bool) -> Self {
        Self { streams: Vec::new(), input: None, captured: capture.then(Vec::new) }
    }

    pub(super) fn add(&mut self, child: &mut Child, alone: bool) {
        let prompts = child.stdin.is_some();
        self.input = self.input.take().or(child.stdin.take());
        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(Into::into)];
        for (pipe, is_error) in pipes.into_iter().flatten().zip([false, true]) {
            self.streams.push(Stream { pipe, is_error, alone, prompts, unfinished: Vec::new() });
        }
    }

    pub(super) fn start(mut self) -> io::Result<Forwarding> {
        if let Some(input) = self.input.take() {
            signals::spawn(|| relay_terminal(input))?;
        }
        let (ended, running) = io::pipe()?;
        Ok(Forwarding { running, thread: signals::spawn(move || self.run(&ended))? })
    }

    fn run(mut self, ended: &PipeReader) -> Vec<u8> {
        loop {
            // The end is looked at first, so that all output from before it shows as ready too.
            let mut watched = vec![PollFd::new(ended, PollFlags::IN)];
            watched.extend(self.streams.iter().map(|it| PollFd::new(&it.pipe, PollFlags::IN)));
            let prompting = self.streams.iter().any(|it| it.prompts && !it.unfinished.is_empty());
            let quiet = poll(&mut watched, prompting.then_some(&PROMPT_DELAY)) == Ok(0);
            let ready: Vec<_> = watched.iter().map(|it| !it.revents().is_empty()).collect();
            let mut ready = ready.into_iter();
            let last = ready.next() == Some(true);

            // A stream that cannot be written is closed, so its rank learns of the broken pipe.
            self.streams.retain_mut(|stream| {
                let open = (ready.next() == Some(false) || stream.fill()) && !last;
                stream.pass_on(open, quiet, &mut self.captured).is_ok() && open
            });
            if last {
                return self.captured.unwrap_or_default();
            }
        }
    }
}

impl Forwarding {
    /// Passes on what the ended ranks left in their pipes, and returns what was captured.
    pub(super) fn finish(self) -> String {
        drop(self.running);
        String::from_utf8_lossy(&self.thread.join().unwrap_or_default()).into_owned()
    }
}

impl Stream {
    /// Reads all that a ready pipe holds. False at its end.
    fn fill(&mut self) -> bool {
        self.unfinished.reserve(ioctl_fionread(&self.pipe).unwrap_or(0).max(1) as usize);
        let room = rustix::buffer::spare_capacity(&mut self.unfinished);
        read(&self.pipe, room).is_ok_and(|length| length > 0)
    }

    fn pass_on(
        &mut self,
        open: bool,
        quiet: bool,
        captured: &mut Option<Vec<u8>>,
    ) -> io::Result<()> {
        let text = &mut self.unfinished;
        if !open && !self.alone && text.last().is_some_and(|&byte| byte != b'\n') {
            text.push(b'\n');
        }
        let mut end = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if self.alone || (self.prompts && quiet) || text.len() - end > LINE_LIMIT {
            end = text.len();
        }
        let lines = text.drain(..end);
        match captured {
            Some(captured) => captured.write_all(lines.as_slice()),
            None if self.is_error => write_all(rustix::stdio::stderr(), lines.as_slice()),
            None => write_all(rustix::stdio::stdout(), lines.as_slice()),
        }
    }
}

/// Waits for room even if another program has made the descriptor nonblocking.
fn write_all(sink: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match write(sink, bytes) {
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&sink, PollFlags::OUT)], None)),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

fn relay_terminal(mut rank: ChildStdin) {
    let mut bytes = [0; 4096];
    loop {
        match read(io::stdin(), &mut bytes) {
            // The launcher is in the background, for now.
            Err(Errno::IO) => thread::sleep(Duration::from_millis(200)),
            Ok(length @ 1..) if rank.write_all(&bytes[..length]).is_ok() => {}
            _ => return,
        }
    }
}
