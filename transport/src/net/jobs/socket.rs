//! Addresses with their secrets, listening and dialling. No call here blocks.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fmt, fs};

use bytemuck::{Pod, Zeroable};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::rand::{GetRandomFlags, getrandom};
use siphasher::sip::SipHasher;

use crate::Error;
use crate::net::keepalive::{choose_ip, raise_descriptor_limit};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Processes share this if, and only if, they can reach each other's abstract Unix sockets: they
/// have one kernel and one network namespace.
pub(super) static MACHINE: LazyLock<u64> = LazyLock::new(|| {
    let host = || rustix::system::uname().nodename().to_bytes().to_vec();
    let kernel = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host());
    let namespace = fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino());
    SipHasher::new_with_keys(namespace, 0).hash(&kernel)
});

/// Where a process listens, and the secret that lets a caller in. As text, it is a port's name.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub(super) machine: u64,
    /// Of the Unix socket.
    name: u64,
    secret: [u64; 2],
    /// An IPv4 address is mapped to IPv6.
    ip: [u8; 16],
    /// Zero if it cannot be reached from other machines.
    port: u64,
}

/// What a proof of the secret is for, so that none can stand in for another.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Caller,
    Listener,
}

impl Address {
    /// Shows that the writer knows the secret, without giving it to whoever has taken the address.
    pub(super) fn prove(&self, role: Role, subject: &[u8]) -> u64 {
        let [first, second] = self.secret;
        SipHasher::new_with_keys(first, second).hash(&[&[role as u8], subject].concat())
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.machine == *MACHINE
    }

    pub(super) fn unix(&self) -> SocketAddrUnix {
        let name = format!("swath-jobs-{:016x}", self.name);
        SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short")
    }

    pub(super) fn tcp(&self) -> Option<SocketAddr> {
        let ip = Ipv6Addr::from(self.ip).to_canonical();
        (self.port != 0).then(|| SocketAddr::new(ip, self.port as u16))
    }

    fn set_tcp(&mut self, address: SocketAddr) {
        self.port = address.port().into();
        self.ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
    }

    /// Its place in words, with no secret.
    pub fn place(&self) -> String {
        match self.tcp() {
            _ if self.is_on_this_machine() => "this host".into(),
            Some(address) => address.ip().to_string(),
            None => "another host".into(),
        }
    }

    /// Starts to connect. The socket takes bytes once it has. `AGAIN` means that the listener's
    /// queue is full.
    pub(super) fn dial(&self, link_timeout: Option<Duration>) -> Result<OwnedFd, Errno> {
        if self.is_on_this_machine() {
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
            return net::connect(&socket, &self.unix()).map(|()| socket);
        }
        // The loopback address of another machine would lead to this one.
        let address = self.tcp().filter(|it| !it.ip().is_loopback()).ok_or(Errno::HOSTUNREACH)?;
        let socket = tcp_socket(address.ip(), link_timeout)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, name, secret: [first, second], .. } = self;
        let tcp = self.tcp().map_or("local".into(), |it| it.to_string());
        write!(formatter, "swath/{tcp}/{machine:016x}{name:016x}/{first:016x}{second:016x}")
    }
}

impl FromStr for Address {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let halves = |text: &str| {
            let whole = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
            whole.map(|whole| [(whole >> 64) as u64, whole as u64]).ok_or(())
        };
        let ["swath", tcp, place, secret] = text.split('/').collect::<Vec<_>>()[..] else {
            return Err(());
        };
        let [machine, name] = halves(place)?;
        let mut address = Self { machine, name, secret: halves(secret)?, ..Self::zeroed() };
        if tcp != "local" {
            address.set_tcp(tcp.parse().map_err(drop)?);
        }
        Ok(address)
    }
}

/// The kernel ends an idle connection whose link has been cut for two thirds of the timeout.
/// Accepted sockets inherit these options.
fn tcp_socket(ip: IpAddr, link_timeout: Option<Duration>) -> Result<OwnedFd, Errno> {
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    if let Some(timeout) = link_timeout {
        let pause = Duration::from_secs((timeout.as_secs() / 6).clamp(1, 3600));
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, pause)?;
        sockopt::set_tcp_keepintvl(&socket, pause)?;
        sockopt::set_tcp_keepcnt(&socket, 3)?;
    }
    Ok(socket)
}

/// Listens on this machine, and for other machines only once it is asked to.
pub(super) struct Listener {
    pub(super) address: Address,
    sockets: Vec<OwnedFd>,
    /// Readable while any of the sockets has a caller.
    events: OwnedFd,
}

impl Listener {
    pub(super) fn open() -> Result<Self, Error> {
        raise_descriptor_limit();
        let open = || {
            let mut random = [0_u64; 3];
            getrandom(bytemuck::bytes_of_mut(&mut random), GetRandomFlags::empty())?;
            let [name, secret @ ..] = random;
            let address = Address { machine: *MACHINE, name, secret, ..Address::zeroed() };
            let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let mut listener = Self { address, sockets: Vec::new(), events };
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
            net::bind(&socket, &address.unix())?;
            listener.listen(socket).map(|()| listener)
        };
        open().map_err(Error::during("cannot listen on a Unix socket"))
    }

    /// Also listens on the interface of `device`, or else on the best one.
    pub(super) fn admit_other_machines(
        &mut self,
        device: Option<&str>,
        link_timeout: Option<Duration>,
    ) -> Result<(), Error> {
        if self.address.tcp().is_some() {
            return Ok(());
        }
        let ip = choose_ip(false, device)?;
        let mut open = || {
            let socket = tcp_socket(ip, link_timeout)?;
            net::bind(&socket, &SocketAddr::new(ip, 0))?;
            let bound = SocketAddr::try_from(net::getsockname(&socket)?)?;
            self.listen(socket).map(|()| self.address.set_tcp(bound))
        };
        open().map_err(Error::during(&format!("cannot listen on {ip}")))
    }

    fn listen(&mut self, socket: OwnedFd) -> Result<(), Errno> {
        net::listen(&socket, i32::MAX)?;
        epoll::add(&self.events, &socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        self.sockets.push(socket);
        Ok(())
    }

    /// The next caller, if there is one. An error means that no descriptor is left for it.
    pub(super) fn accept(&self) -> Result<Option<OwnedFd>, Error> {
        for socket in &self.sockets {
            match net::accept_with(socket, FLAGS) {
                Ok(caller) => return Ok(Some(caller)),
                Err(cause @ (Errno::MFILE | Errno::NFILE)) => {
                    let action = "cannot accept a connection (see `ulimit -n`)";
                    return Err(Error::during(action)(cause));
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
