//! The variables that place a job's traffic within an InfiniBand or RoCE fabric.

use crate::Error;

/// What is `None` follows the site's default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PathSettings {
    pub partition_key: Option<u16>,
    pub service_level: Option<u8>,
    pub traffic_class: Option<u8>,
    pub gid_index: Option<u8>,
}

impl PathSettings {
    pub const NAMES: [&str; 4] =
        ["SWATH_PARTITION_KEY", "SWATH_SERVICE_LEVEL", "SWATH_TRAFFIC_CLASS", "SWATH_GID_INDEX"];

    pub fn from_environment() -> Result<Self, Error> {
        Self::parse(|name| std::env::var_os(name).unwrap_or_default().to_string_lossy().into())
    }

    pub fn parse(value_of: impl Fn(&str) -> String) -> Result<Self, Error> {
        let read = |name: &str, most: u16, expected: &str| {
            let value = value_of(name);
            let wrong = || Error::new(format!("{name} is {value:?}, but must be {expected}"));
            match &*value.trim().to_ascii_lowercase() {
                "" | "auto" => Ok(None),
                text => number(text).filter(|&it| it <= most).map(Some).ok_or_else(wrong),
            }
        };
        let byte = |name, most: u8| {
            let found = read(name, most.into(), &format!("from 0 to {most}, or auto"))?;
            Ok::<_, Error>(found.map(|it| it as u8))
        };
        let [key, level, class, gid] = Self::NAMES;
        Ok(Self {
            partition_key: read(key, u16::MAX, "a key such as 0x8001, or auto")?,
            service_level: byte(level, 15)?,
            traffic_class: byte(class, u8::MAX)?,
            gid_index: byte(gid, u8::MAX)?,
        })
    }

    /// The name of a variable that is set, if any is.
    pub(crate) fn first_set(&self) -> Option<&'static str> {
        let others = [self.service_level, self.traffic_class, self.gid_index];
        let mut are_set =
            [self.partition_key.is_some()].into_iter().chain(others.map(|it| it.is_some()));
        are_set.position(|is_set| is_set).map(|place| Self::NAMES[place])
    }
}

fn number(text: &str) -> Option<u16> {
    match text.strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<PathSettings, Error> {
        PathSettings::parse(|asked| if asked == name { value.into() } else { String::new() })
    }

    #[test]
    fn numbers_are_decimal_or_hexadecimal_in_any_case_and_spacing() {
        for typed in ["0x800a", " 0X800A\r", "32778"] {
            assert_eq!(with("SWATH_PARTITION_KEY", typed).unwrap().partition_key, Some(0x800a));
        }
        for name in PathSettings::NAMES {
            assert_eq!(with(name, "3").unwrap().first_set(), Some(name));
            assert_eq!(with(name, " Auto "), Ok(PathSettings::default()));
        }
    }

    #[test]
    fn a_wrong_value_is_refused_with_the_choices() {
        for (name, value, choices) in [
            ("SWATH_PARTITION_KEY", "0x18001", "such as 0x8001"),
            ("SWATH_SERVICE_LEVEL", "16", "from 0 to 15"),
            ("SWATH_TRAFFIC_CLASS", "gold", "from 0 to 255"),
            ("SWATH_GID_INDEX", "-1", "from 0 to 255"),
        ] {
            let refusal = with(name, value).unwrap_err().to_string();
            assert!([name, value, choices].iter().all(|it| refusal.contains(it)), "{refusal}");
        }
    }
}
