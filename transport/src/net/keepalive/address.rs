//! Where a rank listens for keepalive connections.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::{fmt, fs};

use crate::Error;

pub(super) struct Address {
    pub(super) ip: IpAddr,
    pub(super) port: u16,
    pub(super) echo_port: u16,
    pub(super) host: String,
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {} {}", self.ip, self.port, self.echo_port, self.host)
    }
}

impl Address {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(bytes).ok()?.splitn(4, ' ');
        Some(Self {
            ip: words.next()?.parse().ok()?,
            port: words.next()?.parse().ok()?,
            echo_port: words.next()?.parse().ok()?,
            host: words.next()?.into(),
        })
    }
}

/// Prefers the link that carries the messages, then the default route, then real hardware.
pub(crate) fn choose(one_host: bool, device: Option<&str>) -> Result<IpAddr, Error> {
    if one_host {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let device = device.and_then(|device| device.split(':').next());
    let carries = |name: &str, device: &str| {
        name == device
            || Path::new(&format!("/sys/class/infiniband/{device}/device/net/{name}")).exists()
    };
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let interfaces =
        if_addrs::get_if_addrs().map_err(Error::during("cannot list the network interfaces"))?;
    let usable = interfaces.iter().filter(|it| it.is_oper_up() || Some(&*it.name) == device);
    let best = usable.filter(|it| !(it.is_link_local() && it.ip().is_ipv6())).min_by_key(|it| {
        (
            !device.is_some_and(|device| carries(&it.name, device)),
            it.is_loopback(),
            !routes.contains(&format!("\n{}\t00000000\t", it.name)),
            !Path::new(&format!("/sys/class/net/{}/device", it.name)).exists(),
            it.ip().is_ipv6(),
        )
    });
    Ok(best.map_or(Ipv4Addr::LOCALHOST.into(), if_addrs::Interface::ip))
}
