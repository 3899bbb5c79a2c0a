//! Published names, which the launcher keeps. They travel in hex, so they may hold any bytes.

use crate::instance::runtime::Runtime;
use crate::{Error, ErrorClass, Result};

/// In hex, this fits a key of PMIx.
const SERVICE_LIMIT: usize = 250;

/// The launcher's name for a service. One that cannot have any is an error of `class`.
fn key_of(service: &[u8], class: ErrorClass) -> Result<String> {
    if !(1..=SERVICE_LIMIT).contains(&service.len()) {
        let cause =
            format!("a service's name has 1 to {SERVICE_LIMIT} bytes, not {}", service.len());
        return Err(Error::new(class, cause));
    }
    Ok(format!("swath.{}", hex::encode(service)))
}

fn about(service: &[u8], class: ErrorClass, what: &str) -> Error {
    Error::new(class, format!("the service `{}` {what}", service.escape_ascii()))
}

/// Refuses a service that is published already.
pub fn publish_name(service: &[u8], port: &[u8]) -> Result<()> {
    let key = key_of(service, ErrorClass::Service)?;
    if port.is_empty() {
        return Err(Error::new(ErrorClass::Port, "the port's name is empty"));
    }
    // Some launchers would replace the earlier port.
    let is_free = published_port(&key)?.is_none();
    match is_free && Runtime::get().cluster.job().launcher().publish(&key, &hex::encode(port))? {
        true => Ok(()),
        false => Err(about(service, ErrorClass::Service, "is published already")),
    }
}

fn published_port(key: &str) -> Result<Option<Vec<u8>>> {
    let value = Runtime::get().cluster.job().launcher().look_up(key)?;
    Ok(value.and_then(|value| hex::decode(value).ok()))
}

/// The port's name.
pub fn look_up_name(service: &[u8]) -> Result<Vec<u8>> {
    let port = published_port(&key_of(service, ErrorClass::Name)?)?;
    port.ok_or_else(|| about(service, ErrorClass::Name, "is not published"))
}

/// The service must have been published with this port.
pub fn unpublish_name(service: &[u8], port: &[u8]) -> Result<()> {
    let key = key_of(service, ErrorClass::Service)?;
    let is_published = published_port(&key)?.as_deref() == Some(port);
    match is_published && Runtime::get().cluster.job().launcher().unpublish(&key)? {
        true => Ok(()),
        false => Err(about(service, ErrorClass::Service, "is not published with that port")),
    }
}
