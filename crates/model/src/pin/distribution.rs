//! The distributions that need no settings. Of their signing keys only the fingerprints are kept.

pub struct Distribution {
    pub name: &'static str,
    /// Where its own servers live.
    pub domain: &'static str,
    // Plain HTTP, as apt uses it: a new base has no certificates, and every file is checked by hash.
    pub snapshot: &'static str,
    /// Set where security updates are an archive of their own.
    pub security_snapshot: Option<&'static str>,
    pub components: &'static [&'static str],
    /// Suites that have no updates or security suite.
    pub rolling: &'static [&'static str],
    /// The package that holds the signing keys.
    pub keyring: &'static str,
    pub keys: &'static [&'static str],
    /// Releases that differ from the present ones.
    pub legacy: &'static [Legacy],
    /// Releases whose index is signed apart, in `Release.gpg`, and the first release after them.
    pub too_old: &'static [&'static str],
    pub oldest: &'static str,
}

pub struct Legacy {
    pub suite: &'static str,
    pub security_suite: &'static str,
    /// Retired keys, which count for this release alone.
    pub keys: &'static [&'static str],
}

const DEBIAN: Distribution = Distribution {
    name: "debian",
    domain: "debian.org",
    snapshot: "http://snapshot.debian.org/archive/debian/{date}",
    security_snapshot: Some("http://snapshot.debian.org/archive/debian-security/{date}"),
    components: &["main"],
    rolling: &["sid", "unstable"],
    keyring: "debian-archive-keyring",
    keys: &[
        "1F89983E0081FDE018F3CC9673A4F27B8DD47936", // 11, archive
        "AC530D520F2F3269F5E98313A48449044AAD5C5D", // 11, security
        "A4285295FC7B1A81600062A9605C66F00D6C9793", // 11, release
        "B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8", // 12, archive
        "05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0", // 12, security
        "4D64FEC119C2029067D6E791F8D2585B8783D481", // 12, release
        "04B54C3CDCA79751B16BC6B5225629DF75B188BD", // 13, archive
        "5E04A1E3223A19A20706E20F9904613D4CCE68C6", // 13, security
        "41587F7DB8C774BCCF131416762F67A0B2C39DE4", // 13, release
    ],
    legacy: &[Legacy {
        suite: "buster",
        security_suite: "buster/updates",
        keys: &[
            "80D15823B7FD1561F9F7BCDDDC30D7C23CBBABEE", // 10, archive
            "5E61B217265DA9807A23C5FF4DFAB270CAA96DFA", // 10, security
            "6D33866EDD8FFA41C0143AEDDCC9EFBF77E11517", // 10, release
        ],
    }],
    too_old: &["wheezy", "jessie", "stretch"],
    oldest: "buster",
};

const UBUNTU: Distribution = Distribution {
    name: "ubuntu",
    domain: "ubuntu.com",
    snapshot: "http://snapshot.ubuntu.com/ubuntu/{date}",
    security_snapshot: None,
    components: &["main", "universe"],
    rolling: &[],
    keyring: "ubuntu-keyring",
    keys: &[
        "790BC7277767219C42C86F933B4FE6ACC0B21F32", // 2012, archive: alone signs 16.04 and 18.04
        "F6ECB3762474EDA9D21B7022871920D1991BC93C", // 2018, archive
    ],
    legacy: &[],
    too_old: &["precise", "trusty"],
    oldest: "xenial",
};

impl Distribution {
    pub const ALL: [&Self; 2] = [&DEBIAN, &UBUNTU];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|known| known.name == name)
    }

    pub fn owns_host(&self, host: &str) -> bool {
        host.strip_suffix(self.domain).is_some_and(|rest| rest.ends_with('.'))
    }
}
