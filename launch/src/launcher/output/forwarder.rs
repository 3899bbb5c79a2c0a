//! Copies the ranks' pipes to their destinations. It has a thread of its own, so that a reader who
//! has paused cannot delay the killing of a failed job.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionread, read, write};

use super::lines::{LastLine, LineBuffer};
use super::route::Routes;
use crate::error::{Context, Error};
use crate::launcher::events::{Failure, Notifier, poll_until};
use crate::signals;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Stdout,
    Stderr,
    File(OsString),
    Memory,
}

/// A destination, which several streams may share.
struct Sink {
    target: Target,
    file: Option<File>,
    captured: Vec<u8>,
    /// The stream whose unfinished line was written last.
    unfinished: Option<usize>,
    /// How many streams lead here.
    streams: usize,
    /// The first rank that wrote here, and whether another has written since.
    first_writer: Option<u32>,
    is_mixed: bool,
    /// It holds text for people, in which each rank's output starts on a new line.
    is_text: bool,
    has_failed: bool,
}

/// One rank's standard output or error.
struct Stream {
    rank: u32,
    /// `None` after its end.
    pipe: Option<Arc<OwnedFd>>,
    label: Vec<u8>,
    buffer: LineBuffer,
    sink: usize,
}

pub(crate) struct Forwarder {
    streams: Vec<Stream>,
    sinks: Vec<Sink>,
    notifier: Notifier,
}

pub(crate) struct Forwarding {
    running: PipeWriter,
    thread: JoinHandle<Vec<u8>>,
}

impl Forwarder {
    /// Creates the output files, so that a bad name is refused before any rank starts.
    pub(crate) fn new(
        ranks: u32,
        routes: &Routes,
        is_captured: bool,
        notifier: Notifier,
    ) -> Result<Self, Error> {
        let (mut streams, mut sinks, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        for (rank, is_error) in (0..ranks).flat_map(|rank| [(rank, false), (rank, true)]) {
            let route = if is_error { &routes.stderr } else { &routes.stdout };
            let (file, standard) = match is_error && !routes.is_merged {
                true => (&routes.stderr.file, Target::Stderr),
                false => (&routes.stdout.file, Target::Stdout),
            };
            let target = match file {
                _ if routes.only_rank.is_some_and(|only| only != rank) => {
                    Target::File("/dev/null".into())
                }
                Some(name) => Target::File(name.expand(rank)),
                None if is_captured => Target::Memory,
                None => standard,
            };
            let sink = *known.entry(target.clone()).or_insert(sinks.len());
            if sink == sinks.len() {
                sinks.push(Sink::open(target)?);
            }
            let label = route.label.as_ref().map(|it| it.expand(rank).into_vec());
            sinks[sink].is_text |= label.is_some();
            sinks[sink].streams += 1;
            let (label, buffer) = (label.unwrap_or_default(), LineBuffer::default());
            streams.push(Stream { rank, pipe: None, label, buffer, sink });
        }
        Ok(Self { streams, sinks, notifier })
    }

    pub(crate) fn add(&mut self, rank: u32, child: &mut Child) {
        let first = 2 * rank as usize;
        self.streams[first].pipe = child.stdout.take().map(|pipe| Arc::new(pipe.into()));
        self.streams[first + 1].pipe = child.stderr.take().map(|pipe| Arc::new(pipe.into()));
    }

    /// The read ends of the pipes that are open.
    pub(crate) fn pipes(&self) -> impl Iterator<Item = &Arc<OwnedFd>> {
        self.streams.iter().filter_map(|stream| stream.pipe.as_ref())
    }

    pub(crate) fn start(self) -> io::Result<Forwarding> {
        let (ended, running) = io::pipe()?;
        Ok(Forwarding { running, thread: signals::spawn(move || self.run(&ended))? })
    }

    fn run(mut self, ended: &PipeReader) -> Vec<u8> {
        let mut deadline = None;
        while self.read_ready(ended, deadline) {
            deadline = self.write_due();
        }
        self.streams.iter_mut().for_each(Stream::close);
        self.write_due();
        for sink in &mut self.sinks {
            if sink.is_text && sink.is_mixed && sink.unfinished.is_some() {
                sink.write(b"\n", &self.notifier);
            }
        }
        self.sinks.into_iter().flat_map(|sink| sink.captured).collect()
    }

    /// Waits for output, and reads it. False once the job has ended and its output has been read.
    fn read_ready(&mut self, ended: &PipeReader, deadline: Option<Instant>) -> bool {
        // The end is polled first, so that all output from before it shows as ready too.
        let mut watched = vec![PollFd::new(ended, PollFlags::IN)];
        watched.extend(self.pipes().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        // After an error nothing is ready, and the caller tries again.
        let _ = poll_until(&mut watched, deadline);
        let ready: Vec<_> = watched.iter().map(|it| !it.revents().is_empty()).collect();
        let open = self.streams.iter_mut().filter(|stream| stream.pipe.is_some());
        open.zip(&ready[1..]).filter(|(_, ready)| **ready).for_each(|(stream, _)| stream.read());
        !ready[0]
    }

    /// Writes what is due, and returns when more will be.
    fn write_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        // Lines that have been begun are continued first, which may free their sinks for others.
        for sink in 0..self.sinks.len() {
            let Some(index) = self.sinks[sink].unfinished else { continue };
            if self.due(index, now).is_some() {
                self.write_next(index, now);
            }
        }
        // Then come all whole lines, before a new unfinished line can get in their way.
        for only_whole in [true, false] {
            for index in 0..self.streams.len() {
                let is_wanted = !only_whole || self.streams[index].buffer.has_whole_lines();
                if is_wanted && self.due(index, now).is_some_and(|due| due <= now) {
                    self.write_next(index, now);
                }
            }
        }
        (0..self.streams.len()).filter_map(|index| self.due(index, now)).min()
    }

    fn due(&self, index: usize, now: Instant) -> Option<Instant> {
        let stream = &self.streams[index];
        let sink = &self.sinks[stream.sink];
        let last_line = match sink.unfinished.map(|other| &self.streams[other]) {
            _ if sink.streams == 1 => LastLine::Own,
            Some(other) if other.rank == stream.rank => LastLine::Own,
            Some(other) if other.pipe.is_some() => LastLine::Other,
            _ => LastLine::Ended,
        };
        stream.buffer.due(last_line, now)
    }

    fn write_next(&mut self, index: usize, now: Instant) {
        let stream = &mut self.streams[index];
        let sink = &mut self.sinks[stream.sink];
        let bytes = stream.buffer.take(now);
        sink.is_mixed |= *sink.first_writer.get_or_insert(stream.rank) != stream.rank;
        if sink.is_text && sink.is_mixed && sink.unfinished.is_some_and(|other| other != index) {
            sink.write(b"\n", &self.notifier);
        }
        let is_continued = sink.unfinished == Some(index);
        sink.unfinished = (!bytes.ends_with(b"\n")).then_some(index);
        sink.write(&labelled(bytes, &stream.label, is_continued), &self.notifier);
    }
}

impl Forwarding {
    /// Forwards what the ended ranks left in their pipes, and returns what was captured.
    pub(crate) fn finish(self) -> String {
        drop(self.running);
        String::from_utf8_lossy(&self.thread.join().unwrap_or_default()).into_owned()
    }
}

impl Stream {
    /// Reads all that a ready pipe holds.
    fn read(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let mut bytes = Vec::with_capacity(ioctl_fionread(pipe).unwrap_or(0).max(1) as usize);
        match read(pipe, rustix::buffer::spare_capacity(&mut bytes)) {
            Ok(1..) => self.buffer.push(&bytes, Instant::now()),
            _ => self.close(),
        }
    }

    fn close(&mut self) {
        self.pipe = None;
        self.buffer.close(Instant::now());
    }
}

impl Sink {
    fn open(target: Target) -> Result<Self, Error> {
        let file = match &target {
            Target::File(name) => {
                Some(File::create(name).cannot(format_args!("create {}", name.display()))?)
            }
            _ => None,
        };
        Ok(Self {
            is_text: matches!(target, Target::Stderr | Target::Memory),
            target,
            file,
            captured: Vec::new(),
            unfinished: None,
            streams: 0,
            first_writer: None,
            is_mixed: false,
            has_failed: false,
        })
    }

    /// The first error ends the job. Later output is discarded, so that no rank blocks on it.
    fn write(&mut self, bytes: &[u8], notifier: &Notifier) {
        let (descriptor, name) = match (&self.target, &self.file) {
            _ if self.has_failed => return,
            (Target::Stdout, _) => (rustix::stdio::stdout(), "standard output".as_ref()),
            (Target::Stderr, _) => (rustix::stdio::stderr(), "standard error".as_ref()),
            (Target::File(name), Some(file)) => (file.as_fd(), name.as_os_str()),
            _ => return self.captured.extend_from_slice(bytes),
        };
        let Err(error) = write_all(descriptor, bytes) else { return };
        self.has_failed = true;
        notifier.fail(if error.kind() == io::ErrorKind::BrokenPipe {
            // As for any command in a pipeline whose reader has left.
            Failure { status: 128 + libc::SIGPIPE as u8, message: None }
        } else {
            let message = format!("cannot write the ranks' output to {}: {error}", name.display());
            Failure { status: 1, message: Some(message) }
        });
    }
}

/// Puts the label before each line, but for a first one that has been begun already.
fn labelled(bytes: Vec<u8>, label: &[u8], is_continued: bool) -> Vec<u8> {
    if label.is_empty() {
        return bytes;
    }
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|line| [label, line]);
    lines.skip(is_continued.into()).collect::<Vec<_>>().concat()
}

/// Waits for room even if another program has made the descriptor nonblocking.
fn write_all(sink: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    // Each spawned job has a forwarder of its own, and lines must stay whole.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock().expect("not poisoned");
    while !bytes.is_empty() {
        match write(sink, bytes) {
            Err(Errno::AGAIN) => poll_until(&mut [PollFd::new(&sink, PollFlags::OUT)], None)?,
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
