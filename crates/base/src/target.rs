//! What a template is built for: backend, architecture and size, as plain values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Of a chain of templates. Overlayfs stacks 500, and a machine needs one for itself.
pub const MAX_LAYERS: usize = 499;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub backend: BackendKind,
    pub arch: Arch,
    pub size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Local,
    Docker,
    Qemu,
    Boat,
}

impl BackendKind {
    /// Whether it watches what steps read, on any ordinary host. This is for planning with no backend at hand.
    pub fn is_watched(self) -> bool {
        self == Self::Local
    }

    pub const ALL: [Self; 4] = [Self::Local, Self::Docker, Self::Qemu, Self::Boat];
    pub const HOST_DEFAULT: Self = if cfg!(target_os = "linux") { Self::Local } else { Self::Docker };

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Docker => "docker",
            Self::Qemu => "qemu",
            Self::Boat => "boat",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Spelled as Debian and OCI spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As `uname -m` spells it.
    pub fn kernel_name(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// By either spelling.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|arch| [arch.as_str(), arch.kernel_name()].contains(&name))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Cores and GiB of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    pub cores: u32,
    pub gib: u32,
}

impl Size {
    /// The size of a template that names none.
    pub const SMALL: Self = Self::new(2, 4);

    pub const fn new(cores: u32, gib: u32) -> Self {
        Self { cores, gib }
    }

    pub fn holds(self, other: Self) -> bool {
        self.cores >= other.cores && self.gib >= other.gib
    }

    pub fn cut_to(self, ceiling: Self) -> Self {
        Self::new(self.cores.min(ceiling.cores), self.gib.min(ceiling.gib))
    }

    pub fn raised_to(self, floor: Self) -> Self {
        Self::new(self.cores.max(floor.cores), self.gib.max(floor.gib))
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.gib) << 30
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.trim().parse().ok().filter(|&n| n > 0);
        let size = match text.trim().to_lowercase().as_str() {
            "small" => Some(Self::SMALL),
            "default" => Some(Self::new(4, 8)),
            "large" => Some(Self::new(8, 16)),
            "xlarge" => Some(Self::new(16, 32)),
            other => other
                .split_once(['x', '×'])
                .and_then(|(cores, gib)| Some(Self::new(number(cores)?, number(gib)?))),
        };
        size.ok_or_else(|| {
            format!(
                "`{text}` is not a size; write cores x GiB, such as 4x8, or small, default, large or xlarge"
            )
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}x{}", self.cores, self.gib))
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["4x8", "4X8", " 4 x 8 ", "4×8", "default", "Default"] {
            assert_eq!(text.parse(), Ok(Size::new(4, 8)), "{text}");
        }
        for text in ["", "4", "0x8", "4x", "4x8x2", "-1x2", "1.5x2", "huge"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
