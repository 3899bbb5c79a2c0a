//! Finds the host's RDMA ports, chooses one, and works out the path from it to a peer's.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::net::Ipv6Addr;

use super::library::*;
use super::objects::{Blank, Context, Device, DeviceList};
use super::path::{Path, Site};
use crate::Error;
use crate::net::Options;
use crate::net::ranking::{self, Link, Sysfs};

#[derive(Debug, Clone)]
struct Gid {
    index: u8,
    address: Ipv6Addr,
    roce_v2: bool,
    interface: Option<String>,
}

impl Gid {
    /// Routable before link-local, and IPv4 before IPv6, as clusters are usually set up.
    fn merit(&self, prefers_v1: bool) -> impl Ord + use<> {
        let is_ipv4 = self.address.to_ipv4_mapped().is_some();
        (self.roce_v2 != prefers_v1, !self.is_link_local(), is_ipv4, Reverse(self.index))
    }

    fn is_link_local(&self) -> bool {
        let ipv4 = self.address.to_ipv4_mapped();
        ipv4.map_or(self.address.is_unicast_link_local(), |address| address.is_link_local())
    }
}

/// An active port.
#[derive(Debug, Clone)]
pub(super) struct Port {
    device: String,
    pub(super) number: u8,
    pub(super) link: Link,
    lid: u16,
    /// The LID of its subnet manager.
    manager: u16,
    /// Set once the port is a candidate.
    pub(super) path: Path,
    /// Never empty; the first is the one in use.
    gids: Vec<Gid>,
    always_global: bool,
    mtu: u8,
    pub(super) message_limit: usize,
}

/// A port, or the name of one and why it cannot be used.
pub(super) type Finding = Result<Port, (String, Error)>;

/// Where an endpoint listens for handshakes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Address {
    gid: [u8; 16],
    pub(super) datagram_queue_pair: u32,
    lid: u16,
    /// An `ibv_mtu`.
    pub(super) mtu: u8,
    /// How many RDMA reads a connection may have under way, in either direction.
    pub(super) reads: u8,
}

pub(super) fn discover() -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for device in DeviceList::new()?.iter() {
        findings.extend(ports(&device).unwrap_or_else(|cause| vec![Err((device.name(), cause))]));
    }
    if findings.is_empty() {
        return Err(Error::new("no RDMA device: libibverbs lists none"));
    }
    Ok(findings)
}

fn ports(device: &Device) -> Result<Vec<Finding>, Error> {
    if !device.speaks_infiniband() {
        return Err(Error::new("neither InfiniBand nor RoCE"));
    }
    let context = device.open()?;
    let limits = context.limits()?;
    if limits.max_srq == 0 {
        return Err(Error::new("no shared receive queues"));
    }
    let (name, gids) = (device.name(), context.gids()?);
    let examine = |number| Port::new(&name, number, context.port(number)?, &gids);
    Ok((1..=limits.phys_port_cnt)
        .map(|number| examine(number).map_err(|cause| (format!("{name}:{number}"), cause)))
        .collect())
}

pub(super) fn describe(finding: &Finding) -> (String, String) {
    match finding {
        Ok(port) => (port.name(), port.detail()),
        Err((name, cause)) => (name.clone(), format!("unusable: {cause}")),
    }
}

pub(super) fn choose(
    findings: &[Finding],
    options: &Options,
    sysfs: Sysfs<'_>,
) -> Result<Port, Error> {
    let (wanted, mut candidates, mut found) = (options.device.as_deref(), Vec::new(), Vec::new());
    for finding in findings {
        let (name, mut detail) = describe(finding);
        let port = finding.as_ref().ok();
        let named = port.and_then(|port| wanted.map_or(Some(port.clone()), |it| port.named(it)));
        match named.map(|port| port.configure(options, sysfs)) {
            Some(Ok(port)) => candidates.push(port),
            Some(Err(cause)) => detail = cause.to_string(),
            None => {}
        }
        found.push(format!("{name} ({detail})"));
    }
    let cost = |port: &Port| {
        let rate = sysfs.port_rate(&port.device, &port.number.to_string());
        (port.link, Reverse(rate), ranking::distance(options, |name| port.named(name).is_some()))
    };
    ranking::best(candidates, options.local_rank, cost, Port::subnet).ok_or_else(|| {
        let found = found.join("; ");
        Error::new(match wanted {
            Some(name) => format!("SWATH_DEVICE={name} names no usable RDMA port; found {found}"),
            None => format!("no usable RDMA port; found {found}"),
        })
    })
}

impl Port {
    fn new(
        device: &str,
        number: u8,
        port: ibv_port_attr,
        gids: &[ibv_gid_entry],
    ) -> Result<Self, Error> {
        match port.state {
            ibv_port_state::IBV_PORT_ACTIVE => {}
            ibv_port_state::IBV_PORT_DOWN => return Err(Error::new("the port is down")),
            _ => return Err(Error::new("the port is not active (is a subnet manager running?)")),
        }
        let mut gids: Vec<Gid> = gids
            .iter()
            .filter(|entry| entry.port_num == u32::from(number))
            .filter_map(|entry| {
                Some(Gid {
                    index: entry.gid_index.try_into().ok()?,
                    // SAFETY: every view of the union is plain bytes.
                    address: unsafe { entry.gid.raw }.into(),
                    roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2,
                    interface: interface_name(entry.ndev_ifindex),
                })
            })
            .collect();
        if gids.is_empty() {
            return Err(Error::new("the port has no GID (has its interface an address?)"));
        }
        gids.sort_by_key(|gid| Reverse(gid.merit(false)));
        let ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        // IBV_QPF_GRH_REQUIRED, as a virtual function's port may set.
        let header_required = port.flags & 1 != 0;
        Ok(Self {
            device: device.into(),
            number,
            link: if ethernet { Link::Roce } else { Link::InfiniBand },
            lid: port.lid,
            manager: port.sm_lid,
            path: Path::default(),
            gids,
            always_global: ethernet || header_required,
            mtu: port.active_mtu as u8,
            message_limit: port.max_msg_sz as usize,
        })
    }

    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    pub(super) fn detail(&self) -> String {
        let Gid { index, address, interface, roce_v2 } = &self.gids[0];
        let place = match self.link {
            Link::InfiniBand => format!("InfiniBand, LID {}", self.lid),
            _ => format!(
                "RoCE v{} on {}, GID {index} ({})",
                1 + u8::from(*roce_v2),
                interface.as_deref().unwrap_or("an unknown interface"),
                address.to_canonical()
            ),
        };
        format!("{place}, MTU {}", 128 << self.mtu)
    }

    /// Takes the GID and the path that the settings, or else the site, ask for.
    fn configure(mut self, options: &Options, sysfs: Sysfs<'_>) -> Result<Self, Error> {
        let site = Site { sysfs, device: &self.device, port: self.number };
        let prefers_v1 = site.prefers_roce_v1();
        self.path = site.path(&options.path)?;
        self.gids.sort_by_key(|gid| Reverse(gid.merit(prefers_v1)));
        let Some(wanted) = options.path.gid_index else { return Ok(self) };
        let place = self.gids.iter().position(|gid| gid.index == wanted).ok_or_else(|| {
            let list = |gid: &Gid| format!("{} ({})", gid.index, gid.address.to_canonical());
            let gids = self.gids.iter().map(list).collect::<Vec<_>>().join(", ");
            Error::new(format!("SWATH_GID_INDEX is {wanted}, but the port's GIDs are {gids}"))
        })?;
        self.gids.swap(0, place);
        Ok(self)
    }

    /// Ports that agree in this are taken to reach each other. A link-local GID tells nothing, and
    /// InfiniBand's default prefix makes one.
    fn subnet(&self) -> Option<(u128, u16)> {
        let gid = &self.gids[0];
        (!gid.is_link_local()).then(|| (ranking::subnet(gid.address.to_canonical()), self.manager))
    }

    /// This port, if `name` is its device, itself or one of its interfaces, whose GID it then uses.
    fn named(&self, name: &str) -> Option<Self> {
        let is = |own: &str| own.eq_ignore_ascii_case(name.trim());
        let mut port = self.clone();
        if !is(&self.device) && !is(&self.name()) {
            port.gids.retain(|gid| gid.interface.as_deref().is_some_and(is));
        }
        (!port.gids.is_empty()).then_some(port)
    }

    pub(super) fn open(&self) -> Result<Context, Error> {
        let devices = DeviceList::new()?;
        let device = devices.iter().find(|device| device.name() == self.device);
        device.ok_or_else(|| Error::new("the device has been removed"))?.open()
    }

    pub(super) fn address(&self, datagram_queue_pair: u32, reads: u8) -> Address {
        let gid = self.gids[0].address.octets();
        Address { gid, datagram_queue_pair, lid: self.lid, mtu: self.mtu, reads }
    }

    pub(super) fn path_to(&self, peer: &Address) -> ibv_ah_attr {
        let own = &self.gids[0];
        let other_subnet = own.address.octets()[..8] != peer.gid[..8];
        let (dlid, sl) = (peer.lid, self.path.service_level);
        let mut path = ibv_ah_attr { dlid, sl, port_num: self.number, ..Blank::blank() };
        if self.always_global || other_subnet {
            path.is_global = 1;
            path.grh.dgid = ibv_gid { raw: peer.gid };
            path.grh.sgid_index = own.index;
            path.grh.hop_limit = 64;
            path.grh.traffic_class = self.path.traffic_class;
        }
        path
    }
}

fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call requires, and holds a string on success.
    unsafe {
        let found = !libc::if_indextoname(index, name.as_mut_ptr()).is_null();
        found.then(|| CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::PathSettings;
    use crate::net::ranking::tests::invent;

    fn port(device: &str, link_layer: u8, gids: &[(&str, u32)]) -> Finding {
        let attributes = ibv_port_attr {
            state: ibv_port_state::IBV_PORT_ACTIVE,
            link_layer,
            lid: 7,
            ..Blank::blank()
        };
        let entry = |(&(address, gid_type), gid_index): (&(&str, u32), u32)| {
            let gid = ibv_gid { raw: address.parse::<Ipv6Addr>().unwrap().octets() };
            ibv_gid_entry { gid, gid_index, port_num: 1, gid_type, ndev_ifindex: 0 }
        };
        let entries: Vec<_> = gids.iter().zip(0..).map(entry).collect();
        Port::new(device, 1, attributes, &entries).map_err(|cause| (device.into(), cause))
    }

    fn infiniband(device: &str, gid: &str) -> Finding {
        port(device, IBV_LINK_LAYER_INFINIBAND, &[(gid, IBV_GID_TYPE_IB)])
    }

    fn roce(device: &str) -> Finding {
        let (v1, v2) = (IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2);
        let ipv4 = "::ffff:192.0.2.1";
        let gids = [("fe80::1", v1), ("fe80::1", v2), ("2001:db8::1", v2), (ipv4, v1), (ipv4, v2)];
        port(device, IBV_LINK_LAYER_ETHERNET, &gids)
    }

    #[test]
    fn roce_routes_by_its_version_2_ipv4_gid() {
        let port = roce("a").unwrap();
        let path = port.path_to(&port.address(0, 1));
        assert_eq!((path.is_global, path.grh.sgid_index), (1, 4));
    }

    #[test]
    fn infiniband_routes_by_lid_within_a_subnet() {
        let path = |gid| {
            let peer = infiniband("b", gid).unwrap().address(0, 1);
            infiniband("a", "fe80::1").unwrap().path_to(&peer)
        };
        assert_eq!((path("fe80::2").is_global, path("fe80::2").dlid), (0, 7));
        assert_eq!(path("fec0::2").is_global, 1);
    }

    #[test]
    fn the_named_port_wins_then_infiniband_then_the_nearest() {
        let chosen = |wanted: Option<&str>| {
            let bare = port("bare", IBV_LINK_LAYER_ETHERNET, &[]);
            let all = [bare, roce("eth"), infiniband("far", "::1"), infiniband("near", "::2")];
            let nearest = vec![vec!["eth".into()], vec!["near".into()]];
            let options = Options { device: wanted.map(Into::into), nearest, ..Options::default() };
            invent(&[], |sysfs| choose(&all, &options, sysfs)).map(|port| port.name())
        };
        assert_eq!(chosen(None).unwrap(), "near:1");
        assert_eq!(chosen(Some(" ETH ")).unwrap(), "eth:1");
        assert_eq!(chosen(Some("far:1")).unwrap(), "far:1");
        let refusal = chosen(Some("bare")).unwrap_err().to_string();
        assert!(refusal.contains("no GID") && refusal.contains("far:1"), "{refusal}");
    }

    #[test]
    fn ranks_spread_over_the_fastest_ports_of_one_subnet_however_far() {
        let files = [
            ("class/infiniband/slow/ports/1/rate", "56 Gb/sec (4X FDR)"),
            ("class/infiniband/a/ports/1/rate", "200 Gb/sec (4X HDR)"),
            ("class/infiniband/b/ports/1/rate", "200 Gb/sec (4X HDR)"),
            ("class/infiniband/c/ports/1/rate", "200 Gb/sec (4X HDR)"),
        ];
        let all = [("slow", "fec0::1"), ("a", "fec0::2"), ("b", "fec1::3"), ("c", "fec0::4")];
        let all = all.map(|(device, gid)| infiniband(device, gid));
        let taken = [0, 1].map(|local_rank| {
            let nearest = vec![vec!["slow".into()]];
            let options = Options { local_rank, nearest, ..Options::default() };
            invent(&files, |sysfs| choose(&all, &options, sysfs)).unwrap().name()
        });
        assert_eq!(taken, ["a:1", "c:1"]);
    }

    #[test]
    fn a_path_has_the_gid_level_and_class_that_are_set_or_the_sites_gid() {
        let path = |files, path| {
            let options = Options { path, ..Options::default() };
            let port = invent(files, |sysfs| choose(&[roce("a")], &options, sysfs))?;
            let path = port.path_to(&port.address(0, 1));
            Ok::<_, Error>((path.grh.sgid_index, path.sl, path.grh.traffic_class))
        };
        let unset = PathSettings::default();
        let version_1 = [("kernel/config/rdma_cm/a/ports/1/default_roce_mode", "IB/RoCE v1")];
        assert_eq!((path(&[], unset), path(&version_1, unset)), (Ok((4, 0, 0)), Ok((3, 0, 0))));
        let (service_level, traffic_class) = (Some(3), Some(106));
        let set = PathSettings { gid_index: Some(2), service_level, traffic_class, ..unset };
        assert_eq!(path(&version_1, set), Ok((2, 3, 106)));
        let refusal = path(&[], PathSettings { gid_index: Some(9), ..unset }).unwrap_err();
        assert!(refusal.to_string().contains("is 9, but the port's GIDs are 4 (192.0.2.1), 2"));
    }
}
